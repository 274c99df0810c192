"""Stream the entries of COCO results files, which may be larger than memory."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import Any

import ijson

from regionmill.storage import coco, files


def result_files(url: str) -> list[str]:
    """One file, or those in a folder such as `run --coco` writes."""
    if not files.is_folder(url):
        return [url]
    if names := files.walk(url, {".json"}):
        return [f"{url}/{name}" for name in names]
    raise files.refusal(url, "is neither a store nor a folder of COCO results")


def read_results(url: str) -> Iterator[dict[str, Any]]:
    """The entries of a results list, or the annotations of a whole COCO data set.

    A data set numbers its images in its own way, so there `image_id` becomes the file name.
    """
    filesystem, path = files.filesystem(url)
    with files.refusing(url), files.retry(lambda: filesystem.open(path, "rb"), url) as file:
        head = file.read(4096)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0

        def items(prefix: str) -> Iterator[Any]:
            file.seek(start)
            return ijson.items(file, prefix, use_float=True)

        if b"\0" in head:
            raise files.refusal(url, files.NOT_UTF8)
        try:
            if not head[start:].lstrip().startswith(b"{"):
                yield from items("item")
                return
            with coco.naming_bad_fields(url, "an image"):
                names = {image["id"]: image["file_name"] for image in items("images.item")}
            with coco.naming_bad_fields(url, "an annotation"):
                for entry in items("annotations.item"):
                    yield entry | {"image_id": names.get(entry["image_id"], entry["image_id"])}
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise files.refusal(url, f"not valid JSON: {cause}") from None
