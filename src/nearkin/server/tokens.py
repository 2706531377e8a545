"""Named tokens, and the roles that they give."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from nearkin.errors import require

Role = Literal["ask", "enrol", "admin"]

ROLES: tuple[Role, ...] = get_args(Role)  # each may also do what those before it may

_SECRET = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Token:
    """The history and the logs call its holder by `name`."""

    name: str
    role: Role
    secret: str = field(default="", repr=False)

    def allows(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


def admin_token(secret: str) -> Token:
    require(
        _SECRET.fullmatch(secret),
        "The token must be ASCII letters, digits and marks, without spaces.",
    )
    return Token("admin", "admin", secret)
