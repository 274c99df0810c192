"""The examples of the README and of the general pages run, and the docs' links lead somewhere."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from regionmill.cli import main
from tests.datasets import put
from tests.helpers import scene

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/start.md", "docs/methods.md", "docs/code.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the commands would keep pytest's
    for seed, name in enumerate(["cat", "dog", "hen"]):
        pixels, instances = scene(seed)
        put(tmp_path / f"photos/{name}.jpg", pixels)
        put(tmp_path / f"masks/{name}.png", instances)
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks
    for language, code in blocks:
        if re.search("import torch|from torch|regionmill train", code) and not find_spec("torch"):
            continue
        if language == "python":
            exec(code, {})
        for line in re.findall("^regionmill (.*)", code, re.MULTILINE):
            quickly = ["--effort", "0.001"] if line.startswith("train") else []
            assert main([*shlex.split(line, comments=True), *quickly]) == 0, line


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
