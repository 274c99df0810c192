import re
import shutil
from pathlib import Path

import pytest

from regionmill.storage.sources import open_source
from tests.datasets import write_voc
from tests.stores import store_from


@pytest.mark.parametrize(
    ("page", "printed"),
    [("sources", "s3 (48, 64, 3) (2, 48, 64)"), ("evaluation", "disc 3 "), ("pictures", "")],
)
def test_the_examples_run(tmp_path, monkeypatch, capsys, page, printed):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    monkeypatch.chdir(tmp_path)
    voc = write_voc(tmp_path / "VOC2012")
    store_from("out.zarr", open_source(voc, split="val"))
    shutil.copy(voc / "JPEGImages/s0.jpg", "photo.jpg")
    [code] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(code, {})
    assert printed in capsys.readouterr().out
