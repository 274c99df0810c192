"""Training of `fast` and `deep`, and that the shipped graphs are their PyTorch definitions."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel
from skimage import data

from regionmill import propose
from regionmill.cli import main
from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.tasks.learned import networks
from regionmill.training.learned.labels import Kind
from regionmill.training.learned.sets import everyday_photos
from tests.datasets import put, write_voc
from tests.helpers import scene

torch = pytest.importorskip("torch")
learned = pytest.mark.parametrize("method", ["fast", "deep"], indirect=True)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def train(*arguments):
    return main(["train", *map(str, arguments)])


@pytest.fixture
def photos(tmp_path):
    """The arguments that name six labelled scenes."""
    for index in range(6):
        pixels, instances = scene(index)
        put(tmp_path / f"images/{index}.png", pixels)
        put(tmp_path / f"masks/{index}.png", instances)
    return tmp_path / "images", "--truth", tmp_path / "masks"


@pytest.fixture(autouse=True)
def brief_calibration(monkeypatch):
    monkeypatch.setattr("regionmill.training.learned.train.CALIBRATION_VIEWS", 3)


def shipped_image_weights(path, backbone_only=False):
    from safetensors.numpy import save_file

    arrays = load_model("fast").arrays
    prefixes = ("image/stem", "image/blocks") if backbone_only else "image/"
    weights = {k.removeprefix("image/"): v for k, v in arrays.items() if k.startswith(prefixes)}
    if backbone_only:  # as timm names them
        weights = {
            k.replace("stem.0", "conv_stem").replace("stem.1", "bn1"): v for k, v in weights.items()
        }
    save_file(weights, path)
    return "--from-scratch", "--image-weights", path


@learned
@pytest.mark.parametrize("size", [(200, 300), (30, 20)])
def test_each_onnx_graph_gives_what_its_definition_gives(method, size, monkeypatch):
    from regionmill.training.learned import graph_networks, image_network, onnx_export

    calls, session = {}, networks._session

    class Recorder:
        def __init__(self, model, name):
            self.name, self.session = name, session(model, name)
            self.get_inputs = self.session.get_inputs

        def run(self, _, feed):
            calls[self.name] = feed, self.session.run(None, feed)
            return calls[self.name][1]

    monkeypatch.setattr(networks, "_session", Recorder)
    proposer = Proposer.load(Settings(method))
    proposer(data.chelsea()[: size[0], : size[1]])
    widths = {name: {k: v.shape[-1] for k, v in feed.items()} for name, (feed, _) in calls.items()}
    definitions = {
        "image": image_network.ImageNetwork(),
        "graph": graph_networks.GraphNetwork(widths["graph"]),
        "masks": graph_networks.MaskNetwork(widths["masks"]),
        "scores": graph_networks.ScoreNetwork(widths["scores"]),
    }
    for name, network in definitions.items():
        onnx_export.restore(name, network, proposer.model)
        feed, outputs = calls[name]
        with torch.no_grad():
            expected = network.eval()(*map(torch.from_numpy, feed.values()))
        expected = expected if isinstance(expected, tuple) else [expected]
        for output, wanted in zip(outputs, expected, strict=True):
            if name == "image":  # whose graph works in 8 bits
                assert np.linalg.norm(output - wanted.numpy()) < 0.4 * np.linalg.norm(wanted)
            else:
                np.testing.assert_allclose(output, wanted, rtol=1e-3, atol=5e-3, err_msg=name)


def test_new_graph_networks_learn(tmp_path, photos, capsys):
    start = shipped_image_weights(tmp_path / "image.safetensors")
    out = tmp_path / "mine.npz"
    assert train("fast", *photos, *start, "--image-steps", 0, "--effort", 0.008, "--out", out) == 0
    assert "Held out (images: 1, objects: 2)\n  mask ABO @10 " in capsys.readouterr().out
    assert not Path(f"{out}.checkpoints").exists()
    pixels, instances = scene(99)
    masks = propose(pixels, top_k=10, model=out).masks()
    for truth in (instances == 1, instances == 2):
        assert max((mask & truth).sum() / (mask | truth).sum() for mask in masks) > 0.8


def test_an_interrupted_training_resumes_to_the_same_model(tmp_path, photos, monkeypatch, capsys):
    from regionmill.training.learned import fitting

    start = shipped_image_weights(tmp_path / "timm.safetensors", backbone_only=True)
    arguments = "fast", *photos, *start, "--image-steps", 2, "--effort", 0.0001, "--out"
    assert train(*arguments, tmp_path / "whole.npz") == 0

    saves, save = [], fitting._save

    def save_and_stop(path, network, optimiser, steps):
        save(path, network, optimiser, steps)
        saves.append((path.stem, steps))
        if saves[-1] in [("image", 1), ("graph", 2), ("scores", 3)]:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(fitting, "_save", save_and_stop)
    assert [train(*arguments, tmp_path / "resumed.npz") for _ in range(4)] == [130, 130, 130, 0]
    assert "graph networks: resuming after 2 of 4 steps" in capsys.readouterr().err
    assert len(saves) == len(set(saves))  # no step was taken twice
    whole, resumed = (load_model("fast", tmp_path / f"{name}.npz") for name in ("whole", "resumed"))
    assert whole.digest == resumed.digest


@learned
def test_fine_tuning_stays_near_the_shipped_model_and_reports_both(tmp_path, method, capsys):
    voc, out = write_voc(tmp_path / "voc"), tmp_path / "mine.npz"
    put(tmp_path / "other/a.png", scene(70)[0])
    put(tmp_path / "other_masks/a.png", scene(70)[1])
    arguments = "--split", "val", "--effort", 0.0001, "--image-steps", 1, "--workers", 1
    arguments += "--also-val", tmp_path / "other", tmp_path / "other_masks"
    assert train(method, voc, *arguments, "--out", out) == 0
    own, other, _ = capsys.readouterr().out.split("\n\n")
    assert own.startswith("Held out") and other.startswith(str(tmp_path / "other"))
    assert "before  after  change" in own and "mask AR @1,000" in other
    shipped, mine = load_model(method), load_model(method, out)
    assert mine.arrays.keys() == shipped.arrays.keys()
    for network in ("image/", "graph/", "masks/", "scores/"):
        moved = [np.abs(mine[k] - shipped[k]).max() for k in mine.arrays if k.startswith(network)]
        assert 0 < max(moved) < 0.05
    assert len(propose(scene()[0], method, model=out)) > 10


def test_no_training_image_is_validated_on_under_any_name(tmp_path, photos, capsys):
    from regionmill.storage.truth import labelled
    from regionmill.training.learned.validation import unseen

    for name, seed in (("copy", 3), ("new", 50)):
        pixels, instances = scene(seed)
        put(tmp_path / f"val/{name}.png", pixels)
        put(tmp_path / f"val_masks/{name}.png", instances)
    validation = labelled(tmp_path / "val", tmp_path / "val_masks")
    assert [example.key for example in unseen(validation, [labelled(*photos[::2])])] == ["new.png"]
    assert train("fast", *photos, "--val", *photos[::2], "--out", tmp_path / "m.npz") == 2
    assert "also a training image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--effort", "0"], "--effort must"),
        (["--keep", "1"], "--keep must"),
        (["--device", "cuda:99"], "--device cuda:99 cannot be used"),
        (["--val-split", "val"], "split"),
        (["--start", FIXTURES / "fast.npz"], "cannot be trained further"),
        (["--from-scratch", "--image-weights", __file__], "cannot read the image network's"),
        (["--regions", "skye"], "no mask has the class 'skye'"),
    ],
)
def test_bad_arguments_are_refused_before_training(tmp_path, photos, capsys, extra, cause):
    assert train("fast", *photos, "--out", tmp_path / "m.npz", *extra) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "m.npz").exists()


def test_one_image_is_too_few(tmp_path, capsys):
    voc = write_voc(tmp_path / "voc", count=2)
    assert train("fast", voc, "--split", "val", "--out", tmp_path / "m.npz") == 2
    assert "two labelled images" in capsys.readouterr().err


def test_masks_that_are_all_empty_are_refused(tmp_path, photos, capsys):
    for path in (tmp_path / "masks").iterdir():
        put(path, np.zeros((96, 128), np.uint8))
    assert train("fast", *photos, "--out", tmp_path / "m.npz") == 2
    assert "object" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_named(tmp_path):
    from regionmill.training.learned.fitting import Phase, fit

    phase = Phase("image", "", 4, 0.1, 0, tmp_path / "image.pt", torch.device("cpu"))
    phase.checkpoint.write_bytes(b"PK\3\4 cut short")
    with pytest.raises(RegionmillError, match=r"image\.pt: cannot read this checkpoint"):
        fit(torch.nn.Linear(16, 16), None, None, phase)


def test_no_loss_makes_a_tensor_on_the_default_device(tmp_path, photos, monkeypatch):
    """On a GPU, such a tensor would lie on the CPU. Here it lies on "meta", and fails as well."""
    from regionmill.training.learned import fitting, graph_training, image_training, score_training

    phases = []

    def fit(network, draw, loss, phase, *memory):
        def strict_loss(*arguments):
            with torch.device("meta"):
                value = loss(*arguments)
            phases.append((phase.name, value.device.type))
            return value

        fitting.fit(network, draw, strict_loss, phase, *memory)

    for module in (image_training, graph_training, score_training):
        monkeypatch.setattr(module, "fit", fit)
    brief = "--effort", 0.0001, "--image-steps", 1
    assert train("fast", *photos, *brief, "--out", tmp_path / "m.npz") == 0
    assert set(phases) == {("image", "cpu"), ("graph", "cpu"), ("scores", "cpu")}


def test_the_report_tells_gains_and_losses_from_chance():
    from regionmill.training.learned.validation import Measured, report

    rng = np.random.default_rng(0)
    old = rng.uniform(0.4, 0.6, (20, 7))
    new = old + rng.normal([0.1, -0.1, 0, 0, 0, 0, 0], 0.04, old.shape)
    before, after = Measured(old, np.ones_like(old)), Measured(new, np.ones_like(new))
    low, high = ttest_rel(new, old).confidence_interval()
    assert after.margins(before) == pytest.approx((high - low) / 2)
    verdicts = [row.split("  ")[-1] for row in report("mine", before, after).splitlines()[2:]]
    assert verdicts[:3] == ["gained", "lost", "within chance"]
    assert "nothing to measure" in report("mine", None, Measured(0 * old, 0 * old))


def test_the_reported_figures_are_those_of_evaluate(tmp_path, photos):
    from regionmill.evaluation.recall import score
    from regionmill.storage.truth import labelled
    from regionmill.training.learned.validation import Measured

    put(tmp_path / "masks/0.png", np.zeros((96, 128), np.uint8))
    put(tmp_path / "masks/1.png", (scene(1)[1] == 1).astype(np.uint8))
    examples, proposer = labelled(*photos[::2]), Proposer.load(Settings("fast"))
    pairs = [(proposer(example.pixels), example.objects) for example in examples]
    recall = score(pairs).as_dict()["mask"]
    objects = score((found.filter(objects=True), truth) for found, truth in pairs).as_dict()
    wanted = [recall[budget][name] for name in ("abo", "ar") for budget in ("10", "100", "1000")]
    wanted.append(objects["detection"]["mask"]["f1"])
    assert Measured.of(proposer, examples).figures == pytest.approx(wanted)


def test_only_what_the_starting_model_is_sure_of_is_added_as_an_object():
    from regionmill.training.learned.labels import Kind, TrainingImage
    from regionmill.training.learned.sets import CompletedSet

    proposer, pixels = Proposer.load(Settings("fast")), data.rocket()
    confidences = proposer(pixels).filter(objects=True, min_confidence=0.3).scores
    completed = CompletedSet([TrainingImage.painted(pixels, [])], proposer)[0]
    assert 0 < (completed.kinds == Kind.OBJECT).sum() <= (confidences >= 0.5).sum()
    assert (confidences < 0.5).any()


def test_a_large_photo_is_shrunk_and_read_once(tmp_path):
    from regionmill.storage.truth import labelled
    from regionmill.training.learned.sets import CachedSet, MaskSet

    instances = np.zeros((40, 4096), np.uint8)
    instances[10:30, 1000:3000] = 1
    for name in "ab":
        put(tmp_path / f"images/{name}.png", np.dstack([200 * instances] * 3))
        put(tmp_path / f"masks/{name}.png", instances)
    images = CachedSet(MaskSet(labelled(tmp_path / "images", tmp_path / "masks")), room=400_000)
    assert images[0].size == (20, 2048)
    assert np.array_equal(images[0].regions[0] > 0, images[0].pixels[..., 0] > 0)
    assert images[0] is images[0]
    assert images[1] is not images[1]  # there is room for one


def test_masks_that_would_hide_a_whole_become_its_parts():
    from regionmill.regions.overlap import Patch
    from regionmill.training.learned.labels import Kind, TrainingImage

    spans = {"table": (0, 10), "cup": (1, 2), "cloth": (3, 9)}
    masks = [(Patch(0, a, np.ones((1, b - a), bool)), Kind.OBJECT) for a, b in spans.values()]
    image = TrainingImage.painted(np.zeros((1, 12, 3), np.uint8), masks)
    assert image.regions[:, 0].tolist() == [
        [2, 4, 2, 2, 2, 2, 2, 2, 2, 2, 0, 0],
        [0, 0, 0, 3, 3, 3, 3, 3, 3, 0, 0, 0],
    ]
    assert image.kinds[2:].tolist() == [Kind.OBJECT, Kind.PART, Kind.OBJECT]


@pytest.mark.parametrize("seed", range(25))
def test_a_views_labels_stay_on_their_pixels(seed, monkeypatch):
    from regionmill.regions.overlap import Patch
    from regionmill.training.learned import views
    from regionmill.training.learned.labels import Kind, TrainingImage

    monkeypatch.setattr(views, "_recoloured", lambda image, _: image)
    monkeypatch.setattr(views, "SCATTERED", 0.3)
    pixels, instances = scene(size=(200, 300))
    image = TrainingImage.painted(pixels, [(Patch.of(instances == 1), Kind.OBJECT)])
    source, rng = views.Views([[image]]), np.random.default_rng(seed)
    for view in (source.photo(rng), source.crop(256, rng)):
        red = view.pixels[..., 0] > 1.3 * view.pixels[..., 1]
        labelled = view.kinds[view.regions[0]] == Kind.OBJECT
        assert np.mean(red != labelled) < 0.02


def test_the_everyday_photos_are_labelled_by_the_starting_model():
    images = everyday_photos(Proposer.load(Settings()), 25)
    assert len(images) == 24
    for image in images[:6]:
        assert image.exhaustive
        assert (image.regions[0] > 0).mean() > 0.1
    assert sum(Kind.OBJECT in image.kinds for image in images[:6]) >= 4
