"""Labels that a typist or a spreadsheet has probably changed. They stay as they are written."""

import re
import unicodedata
from collections.abc import Iterator

from nearkin.data.columns import Category

_MOST_COMPARED = 100_000
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")


def doubts_about(labels: Category) -> Iterator[str]:
    names = labels.names[:_MOST_COMPARED].tolist()
    if rounded := next(filter(_ROUNDED.fullmatch, names), None):
        yield (
            f"A spreadsheet has rewritten long numbers in labels such as {rounded}, and may have "
            "merged some. Format that column as text, and enter them again."
        )
    spellings: dict[str, str] = {}
    for name in names:
        bare = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(bare) > 1 and (other := spellings.setdefault(bare, name)) != name:
            yield f'"{other}" and "{name}" are read as two labels. If they are one, respell it.'
            return
