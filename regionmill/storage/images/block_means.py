"""Decode a huge JPEG of several scans, such as a progressive one, at an eighth of its size.

libjpeg holds all 64 coefficients of every 8x8 block of such a file, however small a picture it is
asked for: over 1 GB at the pixel limit. An eighth needs only each block's mean, which is its first
or DC coefficient. The format is that of ITU-T T.81, annexes B, C, F and G.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops
from PIL.JpegImagePlugin import JpegImageFile

from regionmill.jit import kernel
from regionmill.storage.images.formats import BadImage

_HUFFMAN_TABLES, _RESTART_INTERVAL, _SCAN = b"\xff\xc4", b"\xff\xdd", b"\xff\xda"
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME = (b"\xff\xc0", b"\xff\xc1"), b"\xff\xc2"  # Huffman-coded
_END = b"\xff\xd9"
_AC_TABLE = 0x10  # added to a table's id
_END_OF_BLOCK = 0  # an AC symbol
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any but those that occur within a scan
_RESTART_MARKER = re.compile(rb"\xff[\xd0-\xd7]")
_LONGEST_CODE = 16  # bits
_NO_TRANSFORM, _YCCK = 0, 2  # how Adobe's marker says that the colours are stored


class _Segment(NamedTuple):
    marker: bytes
    header: bytes
    coded: memoryview  # the coded data that follows the header of a scan


class _Component(NamedTuple):
    """A colour channel, with its number of blocks across and down in each coded unit."""

    id: int
    across: int
    down: int
    quantization_table: int


def has_several_scans(jpeg: JpegImageFile, data: bytes) -> bool:
    """Whether a JPEG is progressive, or stores its components in turn, and `eighth` can read it."""
    is_sequential = False
    for segment in _segments(data):
        if segment.marker == _PROGRESSIVE_FRAME:
            return True
        is_sequential |= segment.marker in _SEQUENTIAL_FRAMES
        if segment.marker == _SCAN:
            component_count, *_ = segment.header
            return is_sequential and component_count < len(jpeg.layer)
    return False


def eighth(jpeg: JpegImageFile, data: bytes) -> Image.Image:
    """Return the mean of each 8x8 block of an open JPEG, given the file's bytes."""
    tables: dict[int, np.ndarray] = {}
    restart_interval = 0
    planes: dict[int, Image.Image] = {}
    for segment in list(_segments(data)):  # a cut file is found before any work
        if segment.marker == _HUFFMAN_TABLES:
            tables.update(_huffman_tables(segment.header))
        elif segment.marker == _RESTART_INTERVAL:
            restart_interval = int.from_bytes(segment.header)
        elif segment.marker == _SCAN:
            planes.update(_planes_in_scan(jpeg, segment, tables, restart_interval))
    return _merged(jpeg, [planes[component_id] for component_id, *_ in jpeg.layer])


def _segments(data: bytes) -> Iterator[_Segment]:
    marker = _MARKER.search(data, 2)  # after the start of the image
    while marker is not None:
        if marker[0] == _END:
            return
        start = marker.end()
        stop = start + int.from_bytes(data[start : start + 2])
        following = _MARKER.search(data, stop)
        coded = memoryview(data)[stop : following.start() if following else None]
        yield _Segment(marker[0], data[start + 2 : stop], coded)
        marker = following
    raise BadImage("truncated file")


def _huffman_tables(header: bytes) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each table's id, and the (code length, symbol) that any 16 bits start with."""
    while header:
        table_id, counts, rest = header[0], header[1:17], header[17:]
        symbols, header = rest[: sum(counts)], rest[sum(counts) :]
        lengths = np.repeat(np.arange(1, _LONGEST_CODE + 1), list(counts))
        codes = np.column_stack([lengths, list(symbols)]).astype(np.int64)
        # Codes count upwards, so each takes the next run of 16-bit numbers.
        used = np.repeat(codes, 1 << (_LONGEST_CODE - lengths), axis=0)
        yield table_id, np.pad(used, [(0, 2**_LONGEST_CODE - len(used)), (0, 0)])


def _planes_in_scan(
    jpeg: JpegImageFile, scan: _Segment, tables: dict[int, np.ndarray], restart_interval: int
) -> Iterator[tuple[int, Image.Image]]:
    """Yield the id and the block means of each component that a scan first gives them for."""
    _, *selectors, first_coefficient, last_coefficient, bit_positions = scan.header
    is_refinement, dropped_bits = divmod(bit_positions, 16)
    if first_coefficient > 0 or is_refinement:  # a mean's last bit is worth about a grey level
        return
    components = {layer[0]: _Component(*layer) for layer in jpeg.layer}
    unit_width = 8 * max(component.across for component in components.values())
    unit_height = 8 * max(component.down for component in components.values())
    scanned = [components[component_id] for component_id in selectors[::2]]
    if len(scanned) == 1:  # alone in its scan, a component has one block in each unit
        [alone] = scanned
        unit_width, unit_height = unit_width // alone.across, unit_height // alone.down
        scanned = [alone._replace(across=1, down=1)]
    rows, cols = math.ceil(jpeg.height / unit_height), math.ceil(jpeg.width / unit_width)

    owners = np.repeat(range(len(scanned)), [part.across * part.down for part in scanned])
    table_ids = [divmod(pair, 16) for pair in selectors[1::2]]
    dc_tables = np.stack([tables[dc] for dc, _ in table_ids])
    ac_tables = None
    if last_coefficient > 0:
        ac_tables = np.stack([tables[_AC_TABLE + ac] for _, ac in table_ids])
    unescaped = _RESTART_MARKER.sub(b"", scan.coded).replace(b"\xff\0", b"\xff")
    stream = np.frombuffer(unescaped, np.uint8)
    count = rows * cols
    values = _decode(stream, dc_tables, ac_tables, owners, count, restart_interval or count)

    for index, part in enumerate(scanned):
        units = values[:, owners == index].reshape(rows, cols, part.down, part.across)
        blocks = units.swapaxes(1, 2).reshape(rows * part.down, cols * part.across)
        coefficients = (blocks << dropped_bits) + (2**dropped_bits - 1) / 2
        means = 128 + coefficients * jpeg.quantization[part.quantization_table][0] / 8
        plane = Image.fromarray(means.round().clip(0, 255).astype(np.uint8))
        plane = plane.resize((cols * unit_width // 8, rows * unit_height // 8))  # if subsampled
        yield part.id, plane.crop((0, 0, math.ceil(jpeg.width / 8), math.ceil(jpeg.height / 8)))


@kernel
def _decode(
    stream: np.ndarray,
    dc_tables: np.ndarray,
    ac_tables: np.ndarray | None,
    owners: np.ndarray,
    units: int,
    restart_interval: int,
) -> np.ndarray:
    """Return a scan's DC coefficients, int32 (units, blocks in a unit).

    `owners` gives the component of each block in a unit, and each component has its Huffman
    tables. A scan without AC coefficients has no `ac_tables`.
    """
    values = np.empty((units, len(owners)), np.int32)
    previous = np.zeros(len(dc_tables), np.int32)
    position = 0  # in bits
    for unit in range(units):
        if unit % restart_interval == 0:
            previous[:] = 0
            position = (position + 7) // 8 * 8
        for block, component in enumerate(owners):
            length, size = dc_tables[component, _bits(stream, position, _LONGEST_CODE)]
            if length == 0 or size > _LONGEST_CODE or position >= 8 * len(stream):
                raise ValueError("a scan is damaged")
            difference = _bits(stream, position + length, size)
            if 2 * difference < 1 << size:  # a leading zero marks a negative number
                difference -= (1 << size) - 1
            position += length + size
            previous[component] += difference
            values[unit, block] = previous[component]
            if ac_tables is not None:
                position = _past_ac_coefficients(stream, position, ac_tables[component])
    return values


@kernel
def _past_ac_coefficients(stream: np.ndarray, position: int, table: np.ndarray) -> int:
    """Return the position after the other 63 coefficients of a block."""
    remaining = 63
    while remaining > 0:
        length, symbol = table[_bits(stream, position, _LONGEST_CODE)]
        zeros, size = divmod(symbol, 16)
        position += length + size
        if symbol == _END_OF_BLOCK:
            break
        remaining -= zeros + 1
    return position


@kernel
def _bits(stream: np.ndarray, position: int, count: int) -> int:
    """Return up to 16 bits from a position on, as a number. Past the end they are zeros."""
    window = 0
    for index in range(position // 8, position // 8 + 3):
        window = window << 8 | (int(stream[index]) if index < len(stream) else 0)
    return window >> (24 - position % 8 - count) & ((1 << count) - 1)


def _merged(jpeg: JpegImageFile, planes: list[Image.Image]) -> Image.Image:
    """Join the components into the colours that Pillow gives for this file."""
    transform = jpeg.info.get("adobe_transform")
    if jpeg.mode == "CMYK":  # whose inks are stored inverted
        if transform != _YCCK:
            return ImageChops.invert(Image.merge("CMYK", planes))
        inks = Image.merge("YCbCr", planes[:3]).convert("RGB").split()
        return Image.merge("CMYK", [*inks, ImageChops.invert(planes[3])])
    is_ycbcr = jpeg.mode == "RGB" and ("jfif" in jpeg.info or transform != _NO_TRANSFORM)
    return Image.merge("YCbCr" if is_ycbcr else jpeg.mode, planes)
