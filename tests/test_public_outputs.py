"""Every key that a command's `--json` or the server has given stays, with its kind of value.

With `--pin-outputs`, pytest adds the new keys to public_outputs.json. The demo's are checked in
test_commands.py, which runs it anyway.
"""

from functools import partial

import pytest

import public_outputs
from helpers import serving
from public_outputs import broken_promises, kinds_in

GROUPS = {
    "answering": public_outputs.answering,
    "detecting": public_outputs.detecting,
    "doctor": public_outputs.doctor,
    "gallery": public_outputs.gallery,
    "http": partial(public_outputs.http, serving),
    "training": public_outputs.training,
    "shrinking": public_outputs.shrinking,
}


@pytest.mark.parametrize("group", GROUPS)
def test_outputs_keep_their_keys(
    group, beetles, strays, trained, exported, tmp_path, monkeypatch, pytestconfig
):
    inputs = {"beetles": beetles, "strays": strays, "trained": trained, "exported": exported}
    public_outputs.prepare(tmp_path, **inputs)
    monkeypatch.chdir(tmp_path)
    public_outputs.check(group, GROUPS[group](), pin=pytestconfig.getoption("pin_outputs"))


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
