"""A gallery's URL: libpq's own, with the gallery's name as one more parameter."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from nearkin.addresses import HIDDEN, SCHEME
from nearkin.errors import InputError, require
from nearkin.galleries.labels import number_of

_PARTS = re.compile(
    rf"{SCHEME}/(?:(?P<login>[^/]*)@)?(?P<server>[^@?]*)(?:\?(?P<query>[^@]*))?", re.IGNORECASE
)
_PARAMETER = re.compile(r"\w+=[^=]*")
_PLAIN_NAME = re.compile(r"[\w-]{1,50}", re.ASCII)
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key")
_MALFORMED = (
    "A gallery's URL is postgresql://USER:PASSWORD@HOST:PORT/DATABASE?gallery=NAME. Within a part, "
    "write @ as %40, / as %2F, ? as %3F, & as %26 and = as %3D. In Python give a str, not a Path."
)


@dataclass(frozen=True)
class Address:
    """As text, it is the URL without its secrets.

    Attributes:
        server: a URL that libpq takes, with neither those nor the gallery's name.
    """

    shown: str
    server: str
    gallery: str
    secrets: dict[str, str] = field(repr=False, compare=False)

    @staticmethod
    def parse(url: str) -> "Address":
        """No error repeats the URL: where that is malformed, any part may be the password."""
        parts = _PARTS.fullmatch(url)
        if parts is None or re.search(r"\?\w+=", parts["login"] or ""):
            raise InputError(_MALFORMED)
        parameters = list(filter(None, (parts["query"] or "").split("&")))
        require(all(map(_PARAMETER.fullmatch, parameters)), _MALFORMED)
        values = dict(parameter.split("=") for parameter in parameters)
        require(len(values) == len(parameters), "The gallery's URL gives a parameter twice.")

        user, _, password = (parts["login"] or "").partition(":")
        given = {"password": password} | {n: values.pop(n) for n in _SECRETS if n in values}
        # A URL from a run's settings has stars, and takes its password from elsewhere.
        secrets = {name: unquote(text) for name, text in given.items() if text not in ("", HIDDEN)}
        login = f"{user.replace('@', '%40')}@" if user else ""
        shown = _joined(login + parts["server"], values)
        gallery = unquote(values.pop("gallery", ""))
        require(gallery, f"{shown} names no gallery. Add the parameter gallery=NAME, after a ?.")
        return Address(shown, _joined(login + parts["server"], values), gallery, secrets)

    def __str__(self) -> str:
        return self.shown

    @property
    def schema(self) -> str:
        """Each gallery has its own. An unusual name never reaches SQL: its hash stands for it."""
        if _PLAIN_NAME.fullmatch(self.gallery):
            return f"nearkin_{self.gallery}"
        return f"nearkin${abs(number_of(self.gallery)):x}"


def _joined(server: str, parameters: dict[str, str]) -> str:
    query = "&".join(f"{name}={value}" for name, value in parameters.items())
    return f"postgresql://{server}?{query}".removesuffix("?")
