"""Read many images' files ahead of need, in few requests and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from regionmill.storage import files
from regionmill.storage.sources import Origin
from regionmill.storage.store.reader import Image

T = TypeVar("T")
U = TypeVar("U")
Loaded = tuple[Image, bytes]

STRETCH_BYTES = 4 << 20  # of a tar, in one request
SHUFFLED_BYTES = 128 << 20
_PROPOSAL_BYTES = 50_000  # about what an image's compressed proposals add to its file


def ahead(function: Callable[[T], U], items: Iterable[T], depth: int) -> Iterator[U]:
    """`map`, with `depth` calls under way in threads."""
    waiting: deque[Future[U]] = deque()
    with ThreadPoolExecutor(depth) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def stretches(origin: Origin, images: Iterable[Image]) -> list[list[Image]]:
    """The images, grouped into what one request reads: a file, or neighbours in a tar."""

    def within_reach(first: Image, last: Image, image: Image) -> bool:
        start, stop = _span(image)
        near = _span(last)[1] <= start and stop - _span(first)[0] <= STRETCH_BYTES
        return near and origin.url(first.entry.key) == origin.url(image.entry.key)

    found: list[list[Image]] = []
    for image in images:
        if found and image.entry.span and within_reach(found[-1][0], found[-1][-1], image):
            found[-1].append(image)
        else:
            found.append([image])
    return found


def read_stretch(origin: Origin, stretch: Sequence[Image]) -> list[Loaded]:
    """Each image with its file, which is checked against the store."""
    if len(stretch) == 1:
        return [(stretch[0], stretch[0].read())]
    url, first = origin.url(stretch[0].entry.key), _span(stretch[0])[0]
    with files.refusing(url):
        data = files.read(url, first, _span(stretch[-1])[1])
    return [
        (image, image.checked(data[start - first : stop - first]))
        for image, (start, stop) in zip(stretch, map(_span, stretch), strict=True)
    ]


def shuffled(loaded: Iterable[Loaded], rng: np.random.Generator) -> Iterator[Loaded]:
    """Part the neighbours of a stretch, by drawing at random from a buffer."""
    buffer: list[Loaded] = []
    held = 0
    for pair in loaded:
        buffer.append(pair)
        held += len(pair[1]) + _PROPOSAL_BYTES
        while held > SHUFFLED_BYTES:
            drawn = buffer.pop(rng.integers(len(buffer)))
            held -= len(drawn[1]) + _PROPOSAL_BYTES
            yield drawn
    yield from (buffer[index] for index in rng.permutation(len(buffer)))


def _span(image: Image) -> tuple[int, int]:
    assert image.entry.span is not None
    offset, length = image.entry.span
    return offset, offset + length
