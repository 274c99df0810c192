"""Pieces of a pickle, so that a list or a dict of any length can be written as a stream."""

import pickle
from typing import Any

import numpy as np

_PROTOCOL = 3  # the last without frames, so that separately pickled values can be joined
START = pickle.PROTO + bytes([_PROTOCOL]) + pickle.EMPTY_DICT


class Floats:
    """Unpickles as a float32 array under any NumPy; NumPy 2's own pickles fail under most of 1."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, (
            self.values.shape,
            "<f4",
            bytearray(self.values.astype("<f4").tobytes()),
        )


def value(thing: Any) -> bytes:
    """The opcodes that put `thing` on the unpickler's stack."""
    return pickle.dumps(thing, _PROTOCOL)[2:-1]


def list_item(thing: Any) -> bytes:
    return value(thing) + pickle.APPEND


def dict_item(key: Any, thing: Any) -> bytes:
    return value(key) + value(thing) + pickle.SETITEM


def dict_of_lists(*keys: str) -> tuple[bytes, ...]:
    """What stands before, between and after the items of a dict's lists."""
    first, *others = (value(key) + pickle.EMPTY_LIST for key in keys)
    between = (pickle.SETITEM + opening for opening in others)
    return START + first, *between, pickle.SETITEM + pickle.STOP
