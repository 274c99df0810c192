"""Image sources: a folder, a list of paths, a VOC root, a COCO file, or tar archives."""

from regionmill.storage.sources.listing import open_source
from regionmill.storage.sources.source import Origin, Source

__all__ = ["Origin", "Source", "open_source"]
