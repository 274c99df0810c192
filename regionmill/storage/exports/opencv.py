"""Which orientations `cv2.imread` applies, and so in which frame MMDetection sees a photo."""

from PIL import ExifTags, Image

from regionmill.storage import images


def turns(data: bytes) -> bool:
    """Whether OpenCV turns this file upright, given that Pillow finds an orientation in it.

    It reads the EXIF block alone. Pillow also reads XMP, a PNG's text, and an AVIF's own rotation.
    """
    with images.opened(data) as picture:
        if picture.format == "AVIF":
            return False
        picture.getexif()  # a PNG's block may come after its pixels
        block = Image.Exif()
        block.load(picture.info.get("exif", b""))
        return ExifTags.Base.Orientation in block
