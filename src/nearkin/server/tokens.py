"""Named tokens, and the roles that they give."""

import re
from dataclasses import dataclass, field
from typing import Literal, cast, get_args

from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.keyed import KeyedHeader, keyed_rows
from nearkin.data.storage.locations import locate
from nearkin.errors import require
from nearkin.files import PathLike
from nearkin.progress import log
from nearkin.wording import some_of

Role = Literal["ask", "enrol", "admin"]

ROLES: tuple[Role, ...] = get_args(Role)  # each may also do what those before it may

_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_SECRET = re.compile(r"[!-~]+")
_SECRET_RULE = "The token must be ASCII letters, digits and marks, without spaces."
_OTHER_SPELLINGS = {"enroll": "enrol", "administer": "admin"}
_ADVICE = "Start it with the row name,role,token, and give each token a row below that."


@dataclass(frozen=True)
class Token:
    """The history and the logs call its holder by `name`."""

    name: str
    role: Role
    secret: str = field(default="", repr=False)

    def allows(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


def admin_token(secret: str) -> Token:
    require(_SECRET.fullmatch(secret), _SECRET_RULE)
    return Token("admin", "admin", secret)


def read_tokens(file: PathLike) -> list[Token]:
    """From a table with the columns name, role and token. No message shows a token."""
    header = KeyedHeader(str(file), ["token", "secret"], _ADVICE, encoding=None)
    found: dict[str, Token] = {}
    for line, secret, cells in keyed_rows(locate(file), header):
        if (secret if header.key == 0 else cells[0][1]).startswith("#"):
            continue  # commented out, and so withdrawn
        where = f"{file}, line {line}"
        name, role = (_only_cell(file, cells, column) for column in ("name", "role"))
        role = _OTHER_SPELLINGS.get(role.lower(), role.lower())
        require(_NAME.fullmatch(name), f"{where} needs a name, without control characters.")
        require(_SECRET.fullmatch(secret), f"{where}: {_SECRET_RULE}")
        require(secret not in found, f"{where} repeats a token. Give each row its own.")
        require(role in ROLES, f"{where}: the role must be one of {', '.join(ROLES)}.")
        found[secret] = Token(name, cast(Role, role), secret)
    require(found, f"{file} has no tokens. {_ADVICE}")
    columns = header.other_columns().values()
    if unused := [name for name in columns if name and plain(name) not in ("name", "role")]:
        log.warning(f"Ignored these columns of {file}: {some_of(unused)}.")
    return list(found.values())


def _only_cell(file: PathLike, cells: list[tuple[str, str]], column: str) -> str:
    texts = [text for name, text in cells if plain(name) == column]
    require(len(texts) == 1, f"{file} must have one column called {column}. {_ADVICE}")
    return texts[0]
