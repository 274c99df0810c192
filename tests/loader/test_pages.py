"""The examples of the pages on exports and loaders run."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from regionmill.cli import main
from regionmill.storage.sources import open_source
from tests.stores import store_from, write_images

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["exports.md", "loaders.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page == "loaders.md":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    store = store_from("out.zarr", open_source(write_images(tmp_path / "photos", 5)))
    names = {}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "sh":
            for line in code.splitlines():
                assert main(shlex.split(line)[1:]) == 0, line
        elif all(map(find_spec, re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE))):
            exec(code, names)
    if page == "exports.md":
        assert names["key_of"] == dict(enumerate(store.keys))
    else:
        assert names["images"].shape == (5, 3, 224, 224) and names["masks"].any()
        assert names["boxes"].shape[1] == 4
