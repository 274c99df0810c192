"""Make stores and image folders for tests, without a cluster."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from regionmill.pipeline.plan import RunOptions, make_plan
from regionmill.pipeline.worker import ImageSearch, ShardSearch
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.sources import Origin, Source
from regionmill.storage.store import writer
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.store.rows import Row
from tests.helpers import GridProposer, scene


def write_images(folder, count, size=(24, 32)):
    """A folder of distinct scenes: 000.png, 001.png, ..."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Image.fromarray(scene(index, size)[0]).save(folder / f"{index:03}.png")
    return folder


def store_of(url, results, keys=None, shard_size=4, skip=(), ids=None, **settings):
    """A store of Proposals, and of causes of failure. The shards in `skip` stay undone."""
    keys = keys or [f"{index:03}.png" for index in range(len(results))]
    source = Source.numbered(Origin("folder", "/nowhere"), keys)
    url = files.normalize(url)
    manifest = writer.first_manifest(source, Settings.of(**settings), {}, shard_size=shard_size)
    writer.write_first_list(url, manifest, source, writer.WantedIds(ids))
    store = Store(url)

    def row(result):
        if isinstance(result, str):
            return Row.failed(Status.BAD, result)
        return Row.of(manifest, result, 1, (0, 0))

    for shard in set(range(store.shard_count)) - set(skip):
        store.shards.write(shard, [row(results[index]) for index in store.positions(shard)])
    return store


class SearchHere(ShardSearch):
    """A worker without a child process."""

    def __init__(self, store, proposer):
        process = SimpleNamespace(map=partial(map, ImageSearch(proposer, store.manifest)))
        self.shards, self._pool = store.shards, SimpleNamespace(borrow=lambda: nullcontext(process))
        self._batches_at_once = 1


def store_from(url, source, proposer=None, shard_size=4, skip=(), category_id=None, **options):
    """What `run` makes of a Source, made in this process."""
    proposer, url = proposer or GridProposer(), files.normalize(url)
    settings, fingerprint = proposer.settings, proposer.fingerprint
    category_id = category_id or source.category_id
    manifest = writer.first_manifest(source, settings, fingerprint, category_id, None, shard_size)
    plan = make_plan(url, manifest, source, writer.WantedIds.of(source), RunOptions(**options))
    for shard in set(plan.shards_with_work()[0]) - set(skip):
        SearchHere(plan.store, proposer)(plan.task(shard))
    return Store(url)


def update_store(url, source, proposer=None, skip=()):
    """What `run --update --allow-removal` does, in this process."""
    return store_from(url, source, proposer, skip=skip, update=True, allow_removal=True)


def contents(folder):
    """Every file's bytes by relative name, but for the log of the runs."""
    found = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in found.items()
        if path.is_file() and not name.startswith("runs/")
    }


def results_in(folder):
    """The files of `run --coco`, but for the index, which names its store."""
    return {name: data for name, data in contents(folder).items() if name != "index.jsonl"}
