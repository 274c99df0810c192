"""Detectron2's and MMDetection's pickles, in pieces, so that they can be written as a stream."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from regionmill.storage.exports.items import Item, Options, Pieces

_PROTOCOL = 3  # the last without frames, so that separately pickled values can be joined
_START = pickle.PROTO + bytes([_PROTOCOL]) + pickle.EMPTY_DICT


class Floats:
    """Unpickles as a float32 array under any NumPy; NumPy 2's own pickles fail under most of 1."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = bytearray(self.values.astype("<f4").tobytes())
        return np.ndarray, (self.values.shape, "<f4", buffer)


def detectron2_pieces(items: Iterable[Item], _options: Options) -> Iterator[Pieces]:
    """Yield each image's entry in each of the lists of `DETECTRON2_JOINTS`."""
    for item in items:
        values = Floats(item.proposals.boxes), Floats(item.proposals.scores), item.image_id
        yield tuple(_opcodes(value) + pickle.APPEND for value in values)


def mmdet_pieces(items: Iterable[Item], _options: Options) -> Iterator[Pieces]:
    """Yield each image's entry in the dict of `MMDET_JOINTS`."""
    for item in items:
        value = {"bboxes": Floats(item.proposals.boxes), "scores": Floats(item.proposals.scores)}
        yield (_opcodes(item.name) + _opcodes(value) + pickle.SETITEM,)


def _opcodes(value: object) -> bytes:
    """The opcodes that put `value` on the unpickler's stack."""
    return pickle.dumps(value, _PROTOCOL)[2:-1]  # without PROTO, its argument, and STOP


def _dict_of_lists(*keys: str) -> tuple[bytes, ...]:
    """What stands before, between and after the items of a dict's lists."""
    first, *others = (_opcodes(key) + pickle.EMPTY_LIST for key in keys)
    between = (pickle.SETITEM + opening for opening in others)
    return _START + first, *between, pickle.SETITEM + pickle.STOP


DETECTRON2_JOINTS = _dict_of_lists("boxes", "objectness_logits", "ids")
MMDET_JOINTS = (_START, pickle.STOP)
