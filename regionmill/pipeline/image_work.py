"""From an image file's bytes to its row in the store. This runs in an isolated process."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from regionmill.storage import files
from regionmill.storage.images import BadImage, decode
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.records import Status, image_checksum
from regionmill.storage.store.writer import Row

if TYPE_CHECKING:
    from regionmill.proposer import Proposer


@dataclass(frozen=True)
class ImageWork:
    proposer: Proposer
    manifest: Manifest

    def warm_up(self) -> None:
        """Compile and load first, so that no image is blamed for a fault or a kill meanwhile."""
        pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Row.of(self.manifest, self.proposer(pixels.repeat(6, 0).repeat(6, 1)), 1, (0, 0))

    def __call__(self, data: bytes) -> tuple[Row, dict[str, float]]:
        """The row, and the seconds spent in each stage if it succeeded."""
        seconds: dict[str, float] = {}

        def stage(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
            def timed(*args: Any, **options: Any) -> Any:
                started = time.perf_counter()
                result = function(*args, **options)
                label = name or function.__name__
                seconds[label] = seconds.get(label, 0.0) + time.perf_counter() - started
                return result

            return timed

        try:
            pixels, exif = stage(decode)(data, self.proposer.settings.orientation)
            proposals = self.proposer(pixels, stage)
            row = stage(Row.of, "compress")(self.manifest, proposals, exif, image_checksum(data))
        except BadImage as error:
            return Row.failed(Status.BAD, str(error)), {}
        except MemoryError:
            return Row.failed(Status.UNREADABLE, "out of memory"), {}
        except Exception as error:
            cause = f"the method failed: {type(error).__name__}: {files.describe(error)}"
            return Row.failed(Status.BAD, cause), {}
        return row, seconds
