"""Read the text files that users bring: lists and JSON, in UTF-8."""

import io
import json
from collections.abc import Iterator
from typing import Any

from regionmill.storage.files.messages import refusal
from regionmill.storage.files.reading import read_or_refuse

MAX_HEADINGS = 5  # lines of title and header above a list
NOT_UTF8 = "not UTF-8 text; save it with the encoding UTF-8"
_LONGEST_LINE = 100_000


def read_lines(url: str) -> Iterator[str]:
    """Yield the lines that hold something, without the spaces around them."""
    text = io.TextIOWrapper(io.BytesIO(read_or_refuse(url)), encoding="utf-8-sig")
    try:
        for number, line in enumerate(text, 1):
            if len(line) > _LONGEST_LINE:
                cause = f"line {number:,} has over {_LONGEST_LINE:,} characters"
                raise refusal(url, f"{cause}; a list has one image on each line")
            if line.strip():
                yield line.strip()
    except UnicodeError:
        raise refusal(url, NOT_UTF8) from None


def read_json(url: str, **options: Any) -> Any:
    """Parse a JSON file. The options are those of `json.loads`."""
    try:
        return json.loads(read_or_refuse(url), **options)
    except UnicodeError:
        raise refusal(url, NOT_UTF8) from None
    except (ValueError, RecursionError) as error:
        raise refusal(url, f"not valid JSON: {error}") from None
