"""Archives and web servers, from `run` through to the loaders."""

import socket

import numpy as np
import pytest

import regionmill
from regionmill.errors import RegionmillError
from regionmill.storage.images import as_pixels
from tests.datasets import put, tar_bytes
from tests.servers import WebServer
from tests.storage.test_archives import hugging_face_bytes, zip_bytes


def shard_bytes(members):
    labels = {name[:-3] + "cls": b"%d" % (index % 3 - 1) for index, name in enumerate(members)}
    return tar_bytes(members | labels)


def zip_in_class_folders(members):
    folders = ["", "a/", "b/"] * len(members)
    return zip_bytes(
        {folder + name: members[name] for folder, name in zip(folders, members, strict=False)}
    )


WRITERS = {"tar": shard_bytes, "zip": zip_in_class_folders, "parquet": hugging_face_bytes}


@pytest.mark.parametrize("kind", WRITERS)
def test_an_archive_is_searched_updated_and_loaded(kind, images, execute, script, store, tmp_path):
    members = {path.name: path.read_bytes() for path in sorted(images.iterdir())[:7]}
    archive = put(tmp_path / f"in/a.{kind}", WRITERS[kind](dict(list(members.items())[:6])))
    assert execute(archive.parent).done == 6

    put(archive, WRITERS[kind](members))
    for _ in range(2):  # the first refusal must not make the old listing look current
        with pytest.raises(RegionmillError, match="--update"):
            execute(archive.parent)
    execute(archive.parent, update=True)
    assert sorted(script.calls()) == list(range(7))

    for loader in (regionmill.ProposalDataset, regionmill.ProposalStream):
        samples = sorted(loader(store), key=lambda sample: sample["position"])
        assert [sample["class_index"] for sample in samples] == [-1, 0, 1, -1, 0, 1, -1]
        for sample, data in zip(samples, members.values(), strict=True):
            assert np.array_equal(sample["image"], as_pixels(data))


def test_a_dead_host_and_a_server_error_fail_one_image_each(images, execute, store, tmp_path):
    with WebServer(images) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}/a.png"
        urls = [dead, *(f"{server.url}/{number:03}.png" for number in range(3))]
        server.statuses["001.png"] = [501] * 100
        assert execute(urls).done == 2
        failures = regionmill.open(store).failures()
        assert list(failures) == [dead, urls[2]] and "501" in failures[urls[2]]
        server.statuses.clear()
        execute(urls)
        assert list(regionmill.open(store).failures()) == [dead]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_store_on_a_web_server_reads_as_on_disk(undisturbed, ranges):
    local = regionmill.open(undisturbed.path)
    with WebServer(undisturbed.path.parent, ranges) as server:
        url = f"{server.url}/{undisturbed.path.name}"
        assert len(regionmill.ProposalDataset(url)) == len(local)
        assert regionmill.open(url)[17] == local[17]
