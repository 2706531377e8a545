"""Say who some photos show."""

import inspect
from typing import Any

from nearkin.data.readers import Data
from nearkin.data.readers.options import ReadOptions
from nearkin.errors import require
from nearkin.files import PathLike
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.inputs import read_queries
from nearkin.progress import log
from nearkin.wording import counted, some_of

_READING = inspect.signature(ReadOptions.parse).parameters


def identify(
    gallery: PathLike | Gallery, query: Data, *, device: str = "auto", **options: Any
) -> dict[str, Any]:
    """Open a gallery and ask it once. `options` are those of `Gallery.identify`.

    Returns:
        `results`, with an answer for each photo, object or track, and the `threshold` in use. A
        file that cannot be read is unknown, unless none can be.
    """
    opened = gallery if isinstance(gallery, Gallery) else Gallery.open(gallery, device=device)
    reading = {name: options.pop(name) for name in _READING if name in options}
    catalogs = read_queries(query, ReadOptions.parse(**reading))
    results = opened.identify(catalogs, **{"skip_unreadable": True, **options})
    if failed := [f"{each['path']} ({each['error']})" for each in results if "error" in each]:
        require(len(failed) < sum(map(len, catalogs)), f"No image can be read: {some_of(failed)}.")
        log.warning(f"{counted(len(failed), 'photo')} cannot be read: {some_of(failed)}.")
    info = opened.info()
    threshold = options.get("threshold")
    if threshold is None and info["warning"] and info["images"]:
        log.warning(info["warning"])
    return {"threshold": info["threshold"] if threshold is None else threshold, "results": results}
