"""Say who some photos show."""

from typing import Any

from nearkin.data.readers import Data
from nearkin.errors import require
from nearkin.files import PathLike
from nearkin.galleries.gallery import Gallery
from nearkin.progress import log
from nearkin.wording import counted, some_of


def identify(
    gallery: PathLike | Gallery, query: Data, *, device: str = "auto", **options: Any
) -> dict[str, Any]:
    """Open a gallery and ask it once. `options` are those of `Gallery.identify`.

    Returns:
        `results`, with an answer for each photo, and the `threshold` in use. A photo that cannot
        be read is unknown, unless none can be.
    """
    opened = gallery if isinstance(gallery, Gallery) else Gallery.open(gallery, device=device)
    results = opened.identify(query, **{"skip_unreadable": True, **options})
    if failed := [f"{each['path']} ({each['error']})" for each in results if "error" in each]:
        require(len(failed) < len(results), f"No image can be read: {some_of(failed)}.")
        log.warning(f"{counted(len(failed), 'photo')} cannot be read: {some_of(failed)}.")
    info = opened.info()
    threshold = options.get("threshold")
    if threshold is None and info["warning"] and info["images"]:
        log.warning(info["warning"])
    return {"threshold": info["threshold"] if threshold is None else threshold, "results": results}
