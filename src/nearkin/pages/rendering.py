"""Templates. Everything is inlined, so a page is one file."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from nearkin.files import make_folder, replacing
from nearkin.wording import span

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nearkin.pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"percent": "{:.1%}".format, "thousands": "{:,.0f}".format, "span": span}


def write_page(path: Path, template: str, **values: Any) -> None:
    make_folder(path.parent)
    text = _templates.get_template(template).render(**values)
    with replacing(path) as partial:  # a folder's name need not be valid Unicode
        partial.write_text(text, encoding="utf-8", errors="replace")


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
