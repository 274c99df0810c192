"""What each EXIF orientation does. It has its own module so that decoding loads no Numba."""

from typing import Literal, get_args

Orientation = Literal["upright", "stored"]
ORIENTATIONS = get_args(Orientation)

# From stored to upright: transpose, then flip the rows, then flip the columns.
TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
