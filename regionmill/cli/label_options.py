"""The flags that say how labels are to be read, for every command that reads them."""

import argparse

from regionmill.regions.exif import ORIENTATIONS


def add_label_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that become the keywords `keep_crowds` and `truth_orientation`."""
    parser.add_argument(
        "--keep-crowds",
        action="store_true",
        help="count iscrowd annotations as objects; CVAT and supervision mark RLE masks so",
    )
    parser.add_argument(
        "--truth-orientation",
        choices=ORIENTATIONS,
        help="how labels were drawn on photos with an EXIF orientation, if nothing else tells",
    )
