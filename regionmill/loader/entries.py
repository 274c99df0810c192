"""A store's list of images in memory, which spares each sample two reads of the store."""

import marshal
from array import array

from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Entry

_AT_ONCE = 16384


class EntryTable:
    """Every entry, in about 70 bytes.

    They lie in one buffer: a forked worker would copy each Python object that it touches.
    """

    def __init__(self, store: Store) -> None:
        self._buffer = bytearray()
        self._starts = array("q", [0])
        for start in range(0, len(store), _AT_ONCE):
            for entry in store.keys.entries(start, min(start + _AT_ONCE, len(store))):
                self._buffer += marshal.dumps((entry.key, entry.image_id, entry.span))
                self._starts.append(len(self._buffer))

    def __getitem__(self, position: int) -> Entry:
        packed = self._buffer[self._starts[position] : self._starts[position + 1]]
        return Entry(position, *marshal.loads(packed))
