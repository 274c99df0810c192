"""What an editor, a type checker and `help` see of the package, and the reference made from it."""

import inspect
import os
import re
import runpy
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import regionmill
from regionmill.cli import build_parser
from regionmill.regions.filters import FILTERS, FilterKeywords
from regionmill.settings import SettingKeywords

ROOT = Path(__file__).parents[1]
SCRIPT = """
from typing import assert_type

import regionmill

proposals = regionmill.propose("cat.jpg", "deep", 100, resolution=1024, objects=True)
assert_type(proposals, regionmill.Proposals)
assert_type(proposals.filter(top_k=3, box_nms=0.7)[:2], regionmill.Proposals)
summary = regionmill.run(["a.jpg"], "a.zarr", top_k=10, min_area=0.01, update=True)
assert_type(summary, regionmill.Summary)
store = regionmill.open("a.zarr")
assert_type(store["cat.jpg"], regionmill.Proposals)
regionmill.merge(["a.zarr", "b.zarr"], "c.zarr")
regionmill.export(store, "out.json", format="coco", objects=True, workers=2)
assert_type(regionmill.evaluate("a.zarr", truth="masks", objects=True), regionmill.Evaluation)
dataset = regionmill.ProposalDataset(store, top_k=16, masks=True, objects=True)

regionmill.propose("cat.jpg", min_aera=3)  # wrong
regionmill.run("photos", "a.zarr", top_k="ten")  # wrong
regionmill.run("photos", "a.zarr", orientation="sideways")  # wrong
regionmill.export(store, "out.json", box_nms="high")  # wrong
regionmill.ProposalStream(store, object=True)  # wrong
regionmill.proposal("cat.jpg")  # wrong
"""


def test_mypy_accepts_a_users_script_and_finds_its_mistakes(tmp_path):
    every_name = "".join(f"reveal_type(regionmill.{name})\n" for name in regionmill.__all__)
    (tmp_path / "script.py").write_text(SCRIPT + every_name)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py"]
    env = {**os.environ, "MYPYPATH": str(ROOT)}
    output = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(SCRIPT.split("\n"), 1) if "# wrong" in line}
    assert {int(line) for line in re.findall(r":(\d+): error", output)} == wrong, output
    revealed = re.findall('Revealed type is "(.*)"', output)
    assert len(revealed) == len(regionmill.__all__)
    assert "Any" not in revealed


def test_the_typed_keywords_are_the_settings():
    assert FilterKeywords.__optional_keys__ == set(FILTERS)
    names = {field.name for field in fields(regionmill.Settings)}
    assert SettingKeywords.__optional_keys__ == names - {"method", "top_k"}


@pytest.mark.parametrize(
    "name", ["propose", "run", "graph", "export", "evaluate", "ProposalDataset", "ProposalStream"]
)
def test_help_shows_every_keyword(name):
    target = getattr(regionmill, name)
    parameters = inspect.signature(target).parameters
    assert {"top_k", *FILTERS} <= parameters.keys()
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    assert "Parameters\n---" in inspect.getdoc(target)
    assert "Examples\n---" in inspect.getdoc(target)


def test_the_reference_is_current():
    """If not, run `make reference`."""
    generator = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    page = (ROOT / "docs/reference.md").read_text()
    assert re.findall("^#.*", page, re.MULTILINE) == re.findall(
        "^#.*", generator["python_page"](), re.MULTILINE
    )
    # The layout of --help differs between versions of Python, so only the flags are compared.
    sections = (ROOT / "docs/commands.md").read_text().split("\n## ")[1:]
    for section, parser in zip(sections, generator["commands"](build_parser()), strict=True):
        assert set(re.findall(r"--[a-z-]+\b", section)) >= {
            flag for flag in parser._option_string_actions if flag.startswith("--")
        }
