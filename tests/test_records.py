"""Records as plain dicts, and back."""

import json
from dataclasses import dataclass

from nearkin.records import as_dict, from_dict, inline, optional


@dataclass(frozen=True)
class Score:
    interval: tuple[float, float]
    chance: float | None
    optimism: float | None = optional()


@dataclass(frozen=True)
class Table:
    rows: dict[str, list[Score]]
    best: Score | None = None


def test_a_record_survives_json():
    table = Table({"day": [Score((0.1, 0.2), None)]}, Score((0.3, 0.4), 0.5, 0.0))
    plain = as_dict(table)
    assert plain == {
        "rows": {"day": [{"interval": [0.1, 0.2], "chance": None}]},
        "best": {"interval": [0.3, 0.4], "chance": 0.5, "optimism": 0.0},
    }
    assert from_dict(Table, json.loads(json.dumps(plain))) == table
    assert from_dict(Table, {"format_version": 1, "rows": {}}) == Table({})


def test_an_inline_record_lends_its_keys():
    @dataclass(frozen=True)
    class Inner:
        low: float | None

    @dataclass(frozen=True)
    class Outer:
        name: str
        inner: Inner | None = inline()

    assert as_dict(Outer("a", Inner(None))) == {"name": "a", "low": None}
    assert as_dict(Outer("a")) == {"name": "a"}
