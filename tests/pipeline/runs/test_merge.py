"""`merge`: every image once, with its proposals and its file."""

import shutil

import pytest

import regionmill
from regionmill import cli
from regionmill.errors import RegionmillError
from regionmill.pipeline.merge import merge
from regionmill.pipeline.status import status
from regionmill.storage.sources import open_source
from regionmill.storage.store.changes import stale_images
from tests.helpers import GridProposer, random_proposals
from tests.pipeline.runs.test_update import assert_fresh, pack, picture, put
from tests.stores import contents, store_from, store_of, update_store


@pytest.fixture
def make(tmp_path):
    """Make a folder under `all`, and its store."""

    def make(name, seeds, **options):
        for number, seed in enumerate(seeds):
            put(tmp_path / f"all/{name}/{number:03}.bmp", seed)
        source = open_source(tmp_path / "all" / name)
        return store_from(tmp_path / f"{name}.zarr", source, **options)

    return make


def test_stores_of_two_folders_get_the_root_above_them(make, tmp_path, store, capsys, caplog):
    one, other = make("a", [0, 1, b""]), make("b", [3, 4], shard_size=1)
    assert cli.main(["merge", one.url, other.url, str(store)]) == 0
    assert "5 images: 4 done, 1 failed" in capsys.readouterr().out
    assert "Renumbered 2 images" in caplog.text
    merged = regionmill.open(store)
    assert merged.ids == [0, 1, 2, 3, 4] and not stale_images(merged)
    assert_fresh(merged, tmp_path / "all")
    assert store_from(store, open_source(tmp_path / "all")).manifest.revision == 1


def test_large_stores_are_copied_file_by_file_and_can_be_updated(make, tmp_path, store):
    one, other = make("a", [b"", *range(39)], shard_size=32), make("b", range(70), shard_size=32)
    (tmp_path / "all/b/069.bmp").unlink()
    other = update_store(other.url, open_source(tmp_path / "all/b"))
    merged = merge([one, other], store)
    assert contents(store)["bits/c.2.0"] == contents(other.url)["bits/c.0.0"]
    assert_fresh(merged, tmp_path / "all")
    put(tmp_path / "all/new.bmp", 200)
    assert_fresh(updated := update_store(store, open_source(tmp_path / "all")), tmp_path / "all")
    assert len(set(updated.ids)) == 110 and status(updated, verify=True)["damaged"] == {}

    compact = merge([updated], tmp_path / "compact.zarr")
    assert (compact.manifest.count, compact.ids) == (110, updated.ids)


def test_halves_of_one_source_make_the_whole_and_a_repeat_resumes(make, tmp_path, store):
    one = make("a", range(12), skip=[1])
    other = store_from(tmp_path / "other", open_source(tmp_path / "all/a"), skip=[0, 2])
    merged = merge([one, other], store)
    assert merged.keys == one.keys and merged.ids == one.ids
    assert_fresh(merged, tmp_path / "all/a")
    whole = contents(store)
    (store / "info/c.3.0").unlink()
    (store / "info/c.4.0").write_bytes(b"half")
    merge([one, other], store)
    assert contents(store) == whole


def test_tars_keep_their_classes(tmp_path, store):
    stores = []
    for seed, label in enumerate(["dog", "cat"]):
        (folder := tmp_path / label).mkdir()
        pack(folder / "0.tar", {"x.bmp": picture(seed), "x.cls": label.encode()})
        stores.append(store_from(tmp_path / f"{label}.zarr", open_source(folder)))
    merged = merge(stores, store)
    assert merged.classes.labels() == ["dog", "cat"]
    assert merged.image_bytes("cat/0.tar/x.bmp") == picture(1)


def test_the_new_folders_of_the_keys_are_classes_only_where_the_stores_had_none(tmp_path):
    def merged_classes(name, *folders):
        for seed, key in enumerate(["2024/cat", "2024/dog", "2025/cat", "2025/owl"]):
            put(tmp_path / f"all/{key}/x.bmp", seed)
        sources = [open_source(tmp_path / "all" / folder) for folder in folders]
        stores = [store_from(tmp_path / f"{name}{i}", s) for i, s in enumerate(sources)]
        return regionmill.ProposalDataset(merge(stores, tmp_path / name)).classes

    assert merged_classes("years", "2024", "2025") == ["cat", "dog", "owl"]
    assert merged_classes("kinds", "2024/cat", "2024/dog") == ["cat", "dog"]
    put(tmp_path / "all/2026/bat/x.bmp", 9)
    updated = update_store(tmp_path / "years", open_source(tmp_path / "all"))
    assert regionmill.ProposalDataset(updated).classes == ["bat", "cat", "dog", "owl"]


def test_refusals_write_nothing(make, tmp_path, store):
    one = make("a", range(3))
    kept = shutil.move(one.url, tmp_path / "kept.zarr")
    changed, other_model = make("a", [0, 9, 2]), GridProposer()
    other_model.fingerprint = other_model.fingerprint | {"model": "other"}
    elsewhere = store_of(tmp_path / "elsewhere", [random_proposals()])
    local = store_from(tmp_path / "local", open_source(tmp_path / "all"), Unmarked())
    for stores, out, message in [
        ([kept, changed], store, r"001\.bmp has two different contents"),
        ([kept, make("b", [0], proposer=GridProposer(top_k=3))], store, "top_k 3, not 1000"),
        (
            [kept, make("c", [0], proposer=other_model)],
            store,
            r"\(other\), not the shipped model \(grid",
        ),
        ([local, elsewhere], store, "no common root"),
        ([kept], changed.url, "is another store"),
        ([kept, changed], kept, "one of the stores"),
    ]:
        before = contents(tmp_path)
        with pytest.raises(RegionmillError, match=message):
            merge(stores, out)
        assert contents(tmp_path) == before


class Unmarked(GridProposer):
    """It has the fingerprint that `store_of` records."""

    def __init__(self):
        super().__init__()
        self.fingerprint = {}


def test_only_the_same_merge_is_resumed(make, tmp_path, store):
    merge([make("a", range(8), skip=[1])], store)
    finished = make("a", range(8))
    same_names = make("b", range(10, 18))
    other_settings = store_from(
        tmp_path / "few.zarr", open_source(tmp_path / "all/a"), GridProposer(top_k=2), skip=[1]
    )
    for other in (finished, same_names, other_settings):
        with pytest.raises(RegionmillError, match="is another store"):
            merge([other], store)


def test_a_missing_file_of_a_store_is_named(make, tmp_path, store):
    one, other = make("a", range(32), shard_size=32), make("b", range(32), shard_size=32)
    (tmp_path / "a.zarr/bits/c.0.0").unlink()
    with pytest.raises(RegionmillError, match=r"a\.zarr/bits/c\.0\.0: is missing"):
        merge([one, other], store)
