"""Labels: how they are spelled, and the numbers that stand for them."""

import hashlib
import unicodedata


def spelled(text: str) -> str:
    """As a table's cell would be read: composed, and without spaces around it."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def number_of(text: str) -> int:
    """A 64-bit number for a text, which needs no list of all texts."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def identity_of(label: str) -> int:
    """The same in every gallery. Renaming an identity gives it another number."""
    return number_of(label)


def group_of(name: str) -> int:
    """0 stands for no group."""
    return number_of(name) if name else 0
