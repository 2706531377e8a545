"""What a server is told as it starts."""

import ipaddress
import math
import re
from dataclasses import dataclass

from nearkin.errors import require, require_count

_TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class ServerSettings:
    """See `nearkin.serve`."""

    host: str
    port: int
    token: str | None
    match_details: bool
    max_upload_mb: float
    max_megapixels: float
    max_waiting: int

    def __post_init__(self) -> None:
        require(self.port in range(1 << 16), f"--port must be from 0 to 65535; got {self.port!r}.")
        require(
            self.token or is_loopback(self.host),
            f"Other machines can reach {self.host}, so it needs a token. Set NEARKIN_TOKEN to a "
            "long random text, or give --token.",
        )
        require(
            self.token is None or _TOKEN.fullmatch(self.token),
            "The token must be ASCII letters, digits and marks, without spaces.",
        )
        limits = {"--max-upload-mb": self.max_upload_mb, "--max-megapixels": self.max_megapixels}
        for flag, limit in limits.items():
            require(0 < limit < math.inf, f"{flag} must be above 0; got {limit!r}.")
        require_count("--max-waiting", self.max_waiting)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
