"""The Python examples of the pages on evaluation and pictures run, and give what they say."""

import re
import shutil
from pathlib import Path

import pytest

from regionmill.regions import drawing
from regionmill.storage.sources import open_source
from tests.datasets import SIZE, write_voc
from tests.stores import store_from


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Run a page's examples beside the files that they name, and return their variables."""
    monkeypatch.chdir(tmp_path)
    voc = write_voc(tmp_path / "VOC2012")
    store_from("out.zarr", open_source(voc, split="val"))
    shutil.copy(voc / "JPEGImages/s0.jpg", "photo.jpg")

    def run(page):
        text, variables = (Path(__file__).parents[2] / "docs" / page).read_text(), {}
        for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(code, variables)
        return variables

    return run


def test_the_evaluation_page(run_examples, capsys):
    assert run_examples("evaluation.md")["figures"]["objects"] == 6
    printed = capsys.readouterr().out
    assert "disc 3 " in printed
    assert "s3 (48, 64, 3) (2, 48, 64)" in printed


def test_the_pictures_page(run_examples):
    variables = run_examples("pictures.md")
    pixels, proposals = variables["pixels"], variables["proposals"]
    assert (proposals.size, len(proposals) > 0) == (SIZE, True)
    assert (variables["picture"] != drawing.overlay(pixels, proposals[:0])).any()
