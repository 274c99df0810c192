"""Choose among Parquet files by their split, which Hugging Face puts in their paths."""

import re
from collections import defaultdict
from functools import cache

from regionmill.storage import files
from regionmill.storage.sources.source import Source

_USUAL_SPLIT = re.compile(
    r"(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?|eval(?:uation)?)(?![a-z])"
)
_BEFORE_SHARD_NUMBER = re.compile(r"[^/]+(?=-\d{5}-of-\d{5})")


def choose(name: str, source: Source, split: str | None) -> Source:
    """Return one split of a Parquet source, or all of it if `split` is None.

    Raises
    ------
    RegionmillError
        If there is no such split, or if a folder holds several and none was named.
    """
    positions = defaultdict(list)
    split_of = cache(_split_of)
    for position, key in enumerate(source.keys):
        file = source.origin.url(key).removeprefix(source.origin.root)
        positions[split_of(file)].append(position)
    present = sorted(filter(None, positions))
    if split is None:
        if len(present) > 1 and files.is_folder(name):  # test images would leak into training
            everything = files.join(name, "**/*.parquet")
            advice = f"choose one with --split, or name '{everything}' to read them all"
            raise files.refusal(name, f"holds the splits {', '.join(present)}; {advice}")
        return source
    if split.lower() not in present:
        raise files.refusal(name, f"no split named {split}; it has {', '.join(present) or 'none'}")
    return source[positions[split.lower()]].renumbered()


def _split_of(path: str) -> str:
    """Return the split that a file's path names, or "".

    Examples
    --------
    >>> [_split_of(path) for path in ("en/test/0000.parquet", "data/extra-00000-of-00002.parquet")]
    ['test', 'extra']
    """
    names = _USUAL_SPLIT.findall(path.lower()) or _BEFORE_SHARD_NUMBER.findall(path.lower())
    return names[-1] if names else ""
