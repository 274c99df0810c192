"""The client's part of an export: hand out the shards, and write the file or the folder's index."""

import functools
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.export_plan import ExportPlan
from regionmill.pipeline.export_worker import Counts, Exported, export_shards
from regionmill.pipeline.schedule import map_tasks
from regionmill.progress import Progress
from regionmill.storage import files
from regionmill.storage.exports import index, ownership, sections
from regionmill.storage.exports.formats import FileFormat, FolderFormat

_MAX_TASK_SHARDS, _MAX_TASK_BYTES = 16, 256 << 20
_CLUSTER_WORKERS = 32  # a guess, since a Dask cluster may grow at any time
_MAX_EDITED_BYTES = 1 << 30  # a larger file is known by its length and its ends alone


class Output:
    """Writes one export, whose estimated size is `size`, and `counts` what it holds."""

    def __init__(self, plan: ExportPlan, header: index.Header, cluster: Cluster, size: int) -> None:
        self._plan, self._header, self._cluster, self._size = plan, header, cluster, size
        self._index_url = index.location(plan.out, plan.is_folder)
        self.counts = Counts()

    def write_file(self, format: FileFormat) -> None:
        """Join the workers' parts into the file, and then write its index."""
        plan = self._plan
        with sections.scratch_for(plan.out) as scratch, tempfile.TemporaryFile(dir=scratch) as rows:
            results = self._results(scratch if self._cluster.is_local else None)

            def parts() -> Iterator[Sequence[sections.Part]]:
                for exported in results:
                    rows.write(exported.rows)
                    yield exported.parts

            with files.atomic(plan.out) as file, closing(results):
                format.assemble(file, parts(), plan.options, scratch)
                header = replace(self._header, finished=True, fingerprint=index.fingerprint(file))
                if file.tell() <= _MAX_EDITED_BYTES:
                    header = replace(header, checksum=index.checksum(file.name))
            rows.seek(0)
            index.write(self._index_url, header, rows)

    def write_folder(self, format: FolderFormat, positions: np.ndarray) -> None:
        """Replace any earlier export in the folder by that of the images at `positions`."""
        plan, header = self._plan, self._header
        ownership.clear_folder(plan.out, plan.rows(positions))
        files.remove_partial_files(plan.out)  # of an export that was killed

        # The files are listed before they are written, so that they are known as ours after a kill.
        planned = (row.line(header.orientation) for row in plan.rows(positions))
        index.write(self._index_url, header, planned)
        for name, data in format.shared_files.items():
            files.write(files.join(plan.out, name), data, replace=False)  # users edit these

        with closing(self._results(scratch=None)) as results:
            written = (exported.rows for exported in results)
            index.write(self._index_url, replace(header, finished=True), written)

    def _results(self, scratch: str | None) -> Generator[Exported, None, None]:
        """Yield the workers' results, in the store's order."""
        store = self._plan.store
        shards = range(store.shard_count)
        step = self._shards_in_a_task()
        tasks = [list(shards[start : start + step]) for start in shards[::step]]
        sizes = [sum(len(store.positions(shard)) for shard in task) for task in tasks]
        work = functools.partial(export_shards, self._plan, scratch)
        with (
            Progress("export", sum(sizes)) as progress,
            closing(map_tasks(work, tasks, sizes, self._cluster, progress)) as results,
        ):
            for of_task in results:
                for exported in of_task:
                    self.counts.images += exported.counts.images
                    self.counts.proposals += exported.counts.proposals
                    yield exported

    def _shards_in_a_task(self) -> int:
        """Give a task several shards of a remote store, so that it can read while it encodes."""
        store = self._plan.store
        if files.is_local(store.url):
            return 1
        workers = self._cluster.cores if self._cluster.is_local else _CLUSTER_WORKERS
        for_every_worker = store.shard_count // workers
        within_memory = _MAX_TASK_BYTES * store.shard_count // max(self._size, 1)
        return max(1, min(_MAX_TASK_SHARDS, for_every_worker, within_memory))
