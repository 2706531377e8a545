"""Templates, thumbnails and charts. Everything is inlined, so a page is one file."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from nearkin.data.images import as_viewed, open_image
from nearkin.errors import InputError
from nearkin.files import make_folder, write_text

_THUMBNAIL_SIDE = 112

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nearkin.pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str, **values: Any) -> None:
    make_folder(path.parent)
    write_text(path, _templates.get_template(template).render(**values))


def thumbnail(file: Path) -> str | None:
    """A data URL, or None if the image has gone since it was embedded."""
    buffer = io.BytesIO()
    try:
        with open_image(file) as image:
            image.draft("RGB", (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
            small = as_viewed(image)
    except InputError:
        return None
    small.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.LANCZOS)
    small.info.clear()  # comments in the original are not for the page's readers
    small.save(buffer, "JPEG", quality=80)
    return _data_url("image/jpeg", buffer.getvalue())


def line_chart(series: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> str:
    """An SVG data URL of named lines over training steps."""
    from matplotlib.figure import Figure  # slow to import, and only a report needs it

    figure = Figure(figsize=(4.4, 2.8), layout="constrained")
    axes = figure.subplots()
    for name, (steps, values) in series.items():
        axes.plot(steps, values, label=name, marker="o" if len(steps) < 20 else None, markersize=3)
    axes.set_xlabel("step")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _data_url("image/svg+xml", buffer.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
