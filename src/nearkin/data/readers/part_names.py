"""The words that mark a part of a data set, in cells and in the names of files and folders.

A part is a stage ("train", "val", "test"), a role in evaluation ("query", "gallery"), or a stage
and its roles, such as "val query".
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

STAGES = ("train", "val", "test")
ROLES = ("query", "gallery")

_SPELLINGS = {
    "train": ("train", "training", "trainset", "trainval"),
    "val": ("val", "valid", "validation", "validate", "valset", "dev"),
    "test": ("test", "testing", "testset", "eval", "evaluation"),
    "query": ("query", "queries", "probe", "probes"),
    "gallery": ("gallery", "database"),
}
_PART_OF_WORD = {word: part for part, words in _SPELLINGS.items() for word in words}
_FILLERS = {"image", "images", "img", "imgs", "photos", "bounding", "box", "set", "data", "split"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")


class PartName(NamedTuple):
    """`rest` has the name's other words: "cars" for cars_train."""

    part: str
    rest: str


def read_part_name(name: str) -> PartName:
    """The part is empty for a name that marks none."""
    words = [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]
    marks = {_PART_OF_WORD[word] for word in words if word in _PART_OF_WORD}
    if len(marks.intersection(STAGES)) > 1:  # such as train_test_split
        return PartName("", name)
    rest = (word for word in words if word not in _PART_OF_WORD and word not in _FILLERS)
    return PartName(join_parts(*marks), " ".join(rest))


@lru_cache(maxsize=1024)
def part_in_cell(text: str) -> str:
    """The usual spelling of a part, or the text as it is if it names none."""
    part, rest = read_part_name(text)
    return part if part and not rest else text


def is_part(name: str) -> bool:
    return bool(name) and all(word in _SPELLINGS for word in name.split(" "))


def join_parts(*parts: str) -> str:
    """Such as "val query" from "query" and "val". Of two stages, the later one counts."""
    words = " ".join(parts).split()
    stages = [word for word in words if word in STAGES]
    return " ".join([*stages[-1:], *(role for role in ROLES if role in words)])


def stage_of(part: str) -> str:
    first = part.partition(" ")[0]
    return first if first in STAGES and is_part(part) else ""


def has_role(part: str, role: str) -> bool:
    return is_part(part) and role in part.split(" ")


def plain_part(part: str) -> str:
    """The one word that users see."""
    if not is_part(part):
        return part
    roles = [role for role in ROLES if has_role(part, role)]
    return roles[0] if len(roles) == 1 else stage_of(part) or "test"
