"""Training of `fast` and `deep`, and that the shipped graphs are their PyTorch definitions."""

import numpy as np
import pytest
from skimage import data

from regionmill import propose
from regionmill.cli import main
from regionmill.models import load_model
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.tasks.learned import networks
from tests.datasets import put, write_voc
from tests.helpers import scene

torch = pytest.importorskip("torch")
learned = pytest.mark.parametrize("method", ["fast", "deep"], indirect=True)


def train(*arguments):
    return main(["train", *map(str, arguments)])


@learned
@pytest.mark.parametrize("size", [(200, 300), (30, 20)])
def test_each_onnx_graph_gives_what_its_definition_gives(method, size, monkeypatch):
    from regionmill.training.learned import contour_net, graph_nets, onnx_export

    calls, session = {}, networks._session

    class Recorder:
        def __init__(self, model, name):
            self.name, self.session = name, session(model, name)
            self.get_inputs = self.session.get_inputs

        def run(self, _, feed):
            calls[self.name] = list(feed.values()), self.session.run(None, feed)
            return calls[self.name][1]

    monkeypatch.setattr(networks, "_session", Recorder)
    proposer = Proposer.load(Settings(method))
    proposer(data.chelsea()[: size[0], : size[1]])
    widths = {name: [array.shape[-1] for array in inputs] for name, (inputs, _) in calls.items()}
    definitions = {
        "contours": contour_net.ContourNet(),
        "graph": graph_nets.GraphNet(*widths["graph"][:3]),
        "masks": graph_nets.MaskNet(*widths["masks"][-2:]),
        "scores": graph_nets.ScoreNet(*widths["scores"]),
    }
    for name, network in definitions.items():
        onnx_export.restore(name, network, proposer.model)
        inputs, outputs = calls[name]
        with torch.no_grad():
            expected = network.eval()(*map(torch.from_numpy, inputs))
        expected = expected if isinstance(expected, tuple) else [expected]
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(output, wanted, rtol=1e-3, atol=5e-3, err_msg=name)


def test_training_from_scratch_learns_and_is_repeatable(tmp_path, capsys):
    for index in range(6):
        pixels, instances = scene(index)
        put(tmp_path / f"images/{index}.png", pixels)
        put(tmp_path / f"masks/{index}.png", instances)
    data = "fast", tmp_path / "images", "--truth", tmp_path / "masks", "--from-scratch"
    for name, effort in (("a", 0.0003), ("b", 0.0003), ("longer", 0.006)):
        assert train(*data, "--effort", effort, "--out", tmp_path / name) == 0
    assert "2 objects in 1 image" in capsys.readouterr().out
    assert load_model("fast", tmp_path / "a").digest == load_model("fast", tmp_path / "b").digest
    pixels, instances = scene(99)
    masks = propose(pixels, top_k=10, model=tmp_path / "longer").masks()
    for truth in (instances == 1, instances == 2):
        assert max((mask & truth).sum() / (mask | truth).sum() for mask in masks) > 0.8


@learned
def test_training_goes_on_from_the_shipped_weights(tmp_path, method):
    voc, out = write_voc(tmp_path / "voc"), tmp_path / "mine.npz"
    assert train(method, voc, "--split", "val", "--effort", 0.001, "--out", out) == 0
    shipped, mine = load_model(method), load_model(method, out)
    assert mine.arrays.keys() == shipped.arrays.keys()
    moved = {k: np.abs(mine[k] - shipped[k]).max() for k in mine.arrays if "/" in k}
    assert max(step for name, step in moved.items() if name.startswith("contours/")) == 0
    assert 0 < max(step for name, step in moved.items() if name.startswith("graph/")) < 0.05
    assert len(propose(scene()[0], method, model=out)) > 10


def test_bad_arguments_are_refused_before_training(tmp_path, capsys):
    voc = write_voc(tmp_path / "voc", count=2)
    for extra, cause in ((["--effort", "0"], "--effort must"), ([], "two labelled images")):
        assert train("fast", voc, "--split", "val", "--out", tmp_path / "m.npz", *extra) == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "m.npz").exists()
