"""When a photo was taken."""

from contextlib import suppress
from datetime import datetime

from PIL import ExifTags

from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.sources import StoredImage


def capture_day(stored: StoredImage) -> str:
    """Such as 2025-04-01, or nothing. The plain DateTime tag is when the file was last edited."""
    with suppress(Unreadable), open_image(stored._replace(box=None)) as image:
        if image.format == "PNG" and "exif" not in image.info:  # asking would decode all of it
            return ""
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        text = str(tags.get(ExifTags.Base.DateTimeOriginal))
        return datetime.strptime(text[:10].replace("-", ":"), "%Y:%m:%d").date().isoformat()
    return ""
