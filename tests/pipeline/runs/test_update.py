"""A source that changes. Most of these runs stay in the test's process, which is quick."""

import io
import json
import os
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count

import pytest
from PIL import Image

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline.plan import earlier_listing
from regionmill.pipeline.status import describe, status
from regionmill.storage import files
from regionmill.storage.sources import Origin, open_source
from regionmill.storage.store.changes import stale_images
from regionmill.storage.store.image import NoProposals
from tests.helpers import GridProposer, scene
from tests.scripted import PATIENCE, SIZE, started
from tests.stores import contents, results_in, store_from, update_store

CLOCK = count(10**18, 10**9)


def picture(seed):
    """Every one has the same length, so only a time or a checksum tells two apart."""
    Image.fromarray(scene(seed, (12, 16))[0]).save(buffer := io.BytesIO(), "BMP")
    return buffer.getvalue()


def put(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(picture(seed) if isinstance(seed, int) else seed)
    os.utime(path, ns=(now := next(CLOCK), now))


def pack(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    os.utime(path, ns=(now := next(CLOCK), now))


class Counting(GridProposer):
    calls = 0

    def __call__(self, *args):
        self.calls += 1
        return super().__call__(*args)


def expected(data):
    proposer = GridProposer()
    return proposer(proposer.decode(data).pixels)


def assert_fresh(store, folder):
    """The store holds what searching each file of the folder gives."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.bmp")}
    assert sorted(store.keys) == sorted(paths)
    assert set(store.failures()) == {key for key, path in paths.items() if not path.read_bytes()}
    for key in paths.keys() - store.failures().keys():
        assert store[key] == expected(paths[key].read_bytes())
        assert store.image_bytes(key) == paths[key].read_bytes()


@pytest.fixture
def folder(tmp_path):
    for seed in range(24):
        put(tmp_path / f"photos/{seed:02}.bmp", seed)
    return tmp_path / "photos"


@pytest.fixture
def made(folder, store):
    return store_from(store, open_source(folder))


@pytest.fixture
def reads(monkeypatch):
    """The keys of the images that have been read."""
    read, keys = Origin.read, []
    monkeypatch.setattr(Origin, "read", lambda o, key, *a: (keys.append(key), read(o, key, *a))[1])
    return keys


def change(folder):
    put(folder / "a/much/longer/name.bmp", 100)
    put(folder / "03.bmp", 101)
    (folder / "05.bmp").unlink()


def test_changes_are_named_and_refused_and_an_update_searches_only_those(folder, made, store):
    before, proposer = contents(store), Counting()
    change(folder)
    named = r"1 added \(a/much/longer/name.bmp\), 1 changed \(03.bmp\), 1 removed \(05.bmp\)"
    with pytest.raises(RegionmillError, match=f"{named}; give --update"):
        store_from(store, open_source(folder))
    assert contents(store) == before
    assert str(stale_images(made)) == "1 changed (03.bmp), 1 removed (05.bmp)"

    updated = update_store(store, open_source(folder), proposer)
    assert proposer.calls == 2 and not stale_images(updated)
    assert_fresh(updated, folder)
    assert "05.bmp" not in updated and list(updated) == [updated[key] for key in updated.keys]
    assert updated.ids == [0, 1, 2, 4, *range(6, 24), 3, 24]
    assert made["03.bmp"] == expected(picture(3)) and made.keys[5] == "05.bmp"  # an open reader
    assert all(
        contents(store)[name] == before[name] for name in before if name.startswith("bits/c")
    )


def test_a_replaced_image_keeps_its_old_proposals_until_it_has_new_ones(folder, made, store):
    change(folder)
    update_store(store, open_source(folder), skip=[6])
    put(folder / "03.bmp", picture(102) + b"longer")
    halfway = update_store(store, open_source(folder), skip=[6])
    assert halfway["03.bmp"] == expected(picture(3)) and status(halfway)["remaining"] == 2
    with pytest.raises(NoProposals, match="not done yet"):
        halfway["a/much/longer/name.bmp"]
    assert_fresh(done := store_from(store, open_source(folder)), folder)

    (store / "bits/c.6.0").unlink()
    status(done, verify=True)
    with pytest.raises(NoProposals):  # damage must not bring the old proposals back
        regionmill.open(store)["03.bmp"]


def test_an_id_is_never_reused(folder, made, store):
    (folder / "23.bmp").unlink()
    update_store(store, open_source(folder))
    put(folder / "23.bmp", 50)
    assert update_store(store, open_source(folder)).entry("23.bmp").image_id == 24


def test_coco_ids_keep_their_type_and_one_that_was_taken_is_replaced(folder, store):
    def listed(ids):
        images = [{"id": id, "file_name": name} for name, id in ids.items()]
        (folder / "set.json").write_text(json.dumps({"images": images, "annotations": []}))
        return open_source(folder / "set.json")

    assert store_from(store, listed({"00.bmp": "1", "01.bmp": "a"})).ids == ["1", "a"]
    assert update_store(store, listed({"01.bmp": 7, "02.bmp": 1, "03.bmp": 9})).ids == ["a", 10, 9]


def test_a_copy_is_read_once_and_not_searched(folder, made, store, tmp_path, reads):
    store_from(store, open_source(folder))
    assert not stale_images(made) and reads == []
    for path in folder.iterdir():
        put(path, path.read_bytes())
    for _ in range(2):
        store_from(store, open_source(folder), proposer := Counting())
        assert len(reads) == 24 and proposer.calls == 0
    folder.rename(tmp_path / "moved")
    assert stale_images(regionmill.open(store)) is None
    assert stale_images(regionmill.open(store, tmp_path / "moved")) is not None


def test_another_folder_with_the_same_names_sizes_and_times_is_refused(folder, store, tmp_path):
    store_from(store, open_source(folder), skip=[1, 3, 5])
    for seed, path in enumerate(sorted(folder.iterdir()), 100):
        put(other := tmp_path / "other" / path.name, seed)
        shutil.copystat(path, other)
    with pytest.raises(RegionmillError, match="12 changed"):
        store_from(store, open_source(tmp_path / "other"))


def test_a_change_that_keeps_size_and_time_is_found_and_a_chmod_is_none(folder, made, store, reads):
    stat = (folder / "07.bmp").stat()
    while (folder / "07.bmp").stat().st_ctime_ns == stat.st_ctime_ns:  # a coarse clock
        put(folder / "07.bmp", 99)
        os.utime(folder / "07.bmp", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (folder / "08.bmp").chmod(0o600)
    assert stale_images(made).changed == ["07.bmp"] and len(reads) <= 2
    assert_fresh(update_store(store, open_source(folder), proposer := Counting()), folder)
    assert proposer.calls == 1


def test_verify_finds_a_change_that_the_file_system_hides(folder, made, store, monkeypatch):
    stat, before = Origin.stat, made.origin.stat(made.keys)

    def stat_with_old_versions(origin, keys):
        stats = stat(origin, keys)
        stats.versions[:] = [before.versions[made.position(key)] for key in keys]
        return stats

    monkeypatch.setattr(Origin, "stat", stat_with_old_versions)
    put(folder / "07.bmp", 99)
    assert not stale_images(made)
    (folder / "08.bmp").unlink()
    state = status(made, verify=True)
    assert (state["changed"], state["unreadable"], state["damaged"]) == (["07.bmp"], ["08.bmp"], {})
    assert "07.bmp" in describe("", state) and "no damage" not in describe("", state)
    assert stale_images(made).changed == ["07.bmp"]
    assert_fresh(update_store(store, open_source(folder)), folder)


@pytest.mark.parametrize("kind", ["folder", "list"])
def test_dropping_more_than_a_tenth_needs_permission(folder, store, kind):
    paths = sorted(folder.iterdir())
    source = folder if kind == "folder" else paths
    store_from(store, open_source(source))
    for path in paths[:3]:
        path.unlink()
    with pytest.raises(RegionmillError, match=r"drop 3 of its 24 images.*--allow-removal"):
        store_from(store, open_source(source), update=True)
    assert (update_store(store, open_source(source)).statuses() == 1).sum() == 21


def test_a_failed_image_is_tried_again_once_its_file_has_changed(folder, store, reads):
    put(folder / "02.bmp", bytes(len(picture(2))))
    assert list(store_from(store, open_source(folder)).failures()) == ["02.bmp"]
    reads.clear()
    store_from(store, open_source(folder))
    assert reads == []
    put(folder / "02.bmp", 2)
    assert_fresh(store_from(store, open_source(folder)), folder)


def test_a_repacked_tar_keeps_its_proposals_and_gets_its_new_places_and_classes(tmp_path, store):
    def listed():
        return open_source(tmp_path / "a.tar", known=partial(earlier_listing, str(store)))

    pack(tmp_path / "a.tar", {"x.bmp": picture(0), "y.bmp": picture(1), "y.cls": b"1"})
    store_from(store, open_source(tmp_path / "a.tar"))
    pack(tmp_path / "a.tar", {"y.bmp": picture(1), "y.cls": b"2", "x.bmp": picture(0)})
    for _ in range(2):
        repacked = store_from(store, listed(), proposer := Counting())
        assert proposer.calls == 0 and repacked.image_bytes("a.tar/x.bmp") == picture(0)
        assert repacked.classes.labels() == [None, "2"] and repacked.manifest.revision == 2


def test_an_update_never_mixes_models(folder, made, store):
    other = GridProposer()
    other.fingerprint = other.fingerprint | {"algorithm": 1}
    with pytest.raises(RegionmillError, match=r"version 0 of the algorithm, not 1.*new store"):
        update_store(store, open_source(folder), other)


def test_writers_with_different_listings_never_mix_images_up(folder, made, store):
    sources = []
    for seed in range(4):
        put(folder / f"new{seed}.bmp", 30 + seed)
        sources.append(open_source(folder))

    def update(source):
        with suppress(RegionmillError):  # one whose listing has been overtaken is told to repeat
            update_store(store, source)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(update, sources[::-1]))
    status(update_store(store, open_source(folder)), verify=True)
    assert_fresh(update_store(store, open_source(folder)), folder)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(8))
def test_any_changes_and_kills_end_as_a_fresh_run(seed, tmp_path, store, monkeypatch):
    rng, folder, seeds = random.Random(seed), tmp_path / "photos", count()
    history, ids = {}, {}  # every content of each key; the key of each id
    write, writes_left = files.write, [0]

    def write_until_killed(*args, **options):
        writes_left[0] -= 1
        if writes_left[0] < 0:
            raise Killed
        write(*args, **options)

    def read_as_another_user():
        if not (store / "zarr.json").exists():
            return
        reader = regionmill.open(store)
        assert len(set(reader.ids)) == len(reader)
        for key, image_id in zip(reader.keys, reader.ids, strict=True):
            assert ids.setdefault(image_id, key) == key
            with suppress(NoProposals):
                assert reader[key] in history[key]

    monkeypatch.setattr(files, "write", write_until_killed)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for _ in range(8):
        for _ in range(rng.randrange(1, 6)):
            key = f"{'long/' * rng.randrange(2)}{rng.randrange(6)}.bmp"
            action = rng.random()
            if action < 0.25 and len(list(folder.rglob("*.bmp"))) > 1:
                rng.choice(sorted(folder.rglob("*.bmp"))).unlink()
            elif action < 0.35:
                put(folder / key, b"")
            else:
                put(folder / key, data := picture(next(seeds)))
                history.setdefault(key, []).append(expected(data))
        writes_left[0] = rng.randrange(30)
        with suppress(Killed):
            store_from(store, open_source(folder), shard_size=3, update=True)
        read_as_another_user()
    writes_left[0] = 10**6
    assert_fresh(final := update_store(store, open_source(folder)), folder)
    read_as_another_user()
    assert status(final, verify=True)["damaged"] == {}


def test_the_command_is_killed_and_two_parts_finish_the_update(
    run, script, own_images, store, tmp_path
):
    rles = tmp_path / "rle"
    run(own_images, store, coco=rles)
    for number in range(60, 68):
        pixels = scene(number, SIZE)[0]
        pixels[0, 0, 0] = number
        Image.fromarray(pixels).save(own_images / f"{7 if number == 60 else number:03}.png")
    (own_images / "020.png").unlink()
    command = script.command("run", own_images, store, "--update", "--coco", rles, "--workers=1")
    gate = script.order(64, "wait")
    with started(command):
        script.reached(64)
    gate.unlink()
    script.forget()
    with ExitStack() as stack:
        parts = [stack.enter_context(started([*command, f"--part={i}/2"])) for i in range(2)]
        for part in parts:
            output = part.communicate(timeout=PATIENCE)[0]
            assert part.returncode == 0, output
    assert sorted(script.calls()) == [63, 64, 65, 66, 67]

    updated, fresh = regionmill.open(store), store_from(tmp_path / "f", open_source(own_images))
    assert sorted(updated.keys) == fresh.keys
    assert all(updated[key] == fresh[key] for key in fresh.keys)
    results = [entry for data in results_in(rles).values() for entry in json.loads(data)]
    assert sorted(entry["image_id"] for entry in results) == sorted(updated.ids * 16)
    header, *rows = map(json.loads, (rles / "index.jsonl").read_text().splitlines())
    assert header["finished"] and [row["image_id"] for row in rows] == updated.ids


def test_readers_follow_a_run_on_a_copy(run, folder, store, tmp_path):
    run(folder, store)
    copy = shutil.copytree(folder, tmp_path / "copy")
    summary = run(copy, store)
    assert summary.tried == 0 and summary.store.origin.root == str(copy)
    put(copy / "03.bmp", 101)
    assert stale_images(regionmill.open(store)).changed == ["03.bmp"]
    shutil.rmtree(copy)
    assert regionmill.open(store).origin.root == str(folder)


def test_the_results_of_another_folder_with_the_same_names_are_kept(run, folder, store, tmp_path):
    run(folder, store, coco=tmp_path / "rle")
    for seed in range(24):
        put(tmp_path / f"other/{seed:02}.bmp", 50 + seed)
    with pytest.raises(RegionmillError, match="not of this run"):
        run(tmp_path / "other", tmp_path / "other.zarr", coco=tmp_path / "rle")
