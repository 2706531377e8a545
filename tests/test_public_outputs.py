"""Every key that a command's `--json` or the server has given stays, with its kind of value.

`pytest tests/test_public_outputs.py --pin-outputs` adds the new keys to public_outputs.json.
"""

import json
from functools import partial
from pathlib import Path

import pytest

import public_outputs
from helpers import serving
from public_outputs import broken_promises, kinds_in

PINNED = Path(__file__).with_name("public_outputs.json")
GROUPS = {
    "answering": public_outputs.answering,
    "doctor": public_outputs.doctor,
    "gallery": public_outputs.gallery,
    "http": partial(public_outputs.http, serving),
    "training": public_outputs.training,
    "shrinking": public_outputs.shrinking,
}


@pytest.fixture
def check(pytestconfig):
    def check_group(group, outputs):
        everything = json.loads(PINNED.read_text("utf-8"))
        pinned = everything.setdefault(group, {})
        found = {name: kinds_in(output) for name, output in outputs}
        assert list(broken_promises(pinned, found)) == []
        if pytestconfig.getoption("pin_outputs"):
            pinned |= {name: kinds | pinned.get(name, {}) for name, kinds in found.items()}
            PINNED.write_text(json.dumps(everything, indent=1, ensure_ascii=False) + "\n", "utf-8")
        assert found.keys() == pinned.keys(), "Pin the new outputs."

    return check_group


@pytest.mark.parametrize("group", GROUPS)
def test_outputs_keep_their_keys(
    group, check, beetles, strays, trained, exported, tmp_path, monkeypatch
):
    inputs = {"beetles": beetles, "strays": strays, "trained": trained, "exported": exported}
    public_outputs.prepare(tmp_path, **inputs)
    monkeypatch.chdir(tmp_path)
    check(group, GROUPS[group]())


EARLIER = {"count": 1, "found": [{"label": "a", "score": 0.5}, {"label": None, "score": 0.1}]}


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({"new": 1, "found": [{"label": None, "score": 1, "new": []}]}, []),
        ({"found": []}, []),
        ({"count": 1.0}, ["count"]),
        ({"count": True}, ["count"]),
        ({"found": None}, ["found", "found[]", "found[].label", "found[].score"]),
        ({"found": [{"label": "a"}]}, ["found[].score"]),
        ({"found": [{"label": 7, "score": None}]}, ["found[].label", "found[].score"]),
    ],
)
def test_only_additions_pass(changes, broken):
    pinned, found = ({"it": kinds_in(output)} for output in (EARLIER, EARLIER | changes))
    assert [path for _, path, _ in broken_promises(pinned, found)] == broken
