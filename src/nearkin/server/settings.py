"""What a server is told as it starts."""

import ipaddress
import math
import re
from dataclasses import dataclass
from typing import Literal, get_args

from nearkin.errors import require, require_choice, require_count
from nearkin.server.tokens import Token

LogFormat = Literal["text", "json"]

LOG_FORMATS = get_args(LogFormat)

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/*?#@]+")


@dataclass(frozen=True)
class ServerSettings:
    """See `nearkin.serve`."""

    host: str = "127.0.0.1"
    port: int = 8000
    tokens: tuple[Token, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    match_details: bool = False
    max_upload_mb: float = 25
    max_megapixels: float = 50
    max_waiting: int = 64
    keep_for_review: bool = False
    review_mb: float = 1000
    review_days: float = 30
    log_format: LogFormat = "text"

    def __post_init__(self) -> None:
        require(self.port in range(1 << 16), f"--port must be from 0 to 65535; got {self.port!r}.")
        require(
            self.tokens or is_loopback(self.host),
            f"Other machines can reach {self.host}, so it needs a token. Set NEARKIN_TOKEN to a "
            "long random text, or give --token or --tokens.",
        )
        require(
            self.tokens or "*" not in self.allowed_origins,
            "With --allow-origin '*' and no token, any site that you visit could erase the "
            "gallery. Name the site, or set a token.",
        )
        for origin in self.allowed_origins:
            require(
                origin == "*" or _ORIGIN.fullmatch(origin),
                f"--allow-origin must look like https://shop.example, with no path; got {origin}.",
            )
        limits = {
            "--max-upload-mb": self.max_upload_mb,
            "--max-megapixels": self.max_megapixels,
            "--review-mb": self.review_mb,
            "--review-days": self.review_days,
        }
        for flag, limit in limits.items():
            require(0 < limit < math.inf, f"{flag} must be above 0; got {limit!r}.")
        review_limits = (ServerSettings.review_mb, ServerSettings.review_days)
        require(
            self.keep_for_review or (self.review_mb, self.review_days) == review_limits,
            "--review-mb and --review-days limit what --keep-for-review keeps. Add that flag.",
        )
        require_count("--max-waiting", self.max_waiting)
        require_choice("--log-format", self.log_format, LOG_FORMATS)


def as_browsers_send(origin: str) -> str:
    """In lower case, and without a closing slash or the scheme's own port."""
    origin = origin.lower().removesuffix("/")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
