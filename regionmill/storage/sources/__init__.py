"""Image sources: a folder, a list of paths, a VOC root, a COCO file, or archives."""

from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.listing import SourceLike, open_source
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.source import Source
from regionmill.storage.sources.stats import FileStats

__all__ = ["Classes", "FileStats", "Origin", "Source", "SourceLike", "open_source"]
