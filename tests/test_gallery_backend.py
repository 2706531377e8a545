"""The contract of the seam. A new back end passes it once the fixture `place` has it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from nearkin.data.catalog import Record
from nearkin.galleries import editing
from nearkin.galleries.backend import Entry, Memo, NewImages, NotEnrolled, StoredModel
from nearkin.galleries.labels import group_of, identity_of
from nearkin.galleries.local.backend import LocalBackend
from nearkin.galleries.places import place_of

FIRST, SECOND, THIRD = (StoredModel(f"model-{n}.onnx", f"space {n}", 8, str(n)) for n in range(3))


@pytest.fixture
def model_file(tmp_path):
    (path := tmp_path / "model").write_bytes(b"weights" * 1000)
    return path


@pytest.fixture
def made(place, model_file, stored_bytes):
    """The new back end, and a function for all the bytes that it has stored."""
    return place_of(place).create(FIRST, model_file), stored_bytes


@pytest.fixture
def backend(made):
    return made[0]


def numbers(*values):
    return np.array(values, np.int64)


def units(random, count):
    rows = random.normal(size=(count, 8))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def images(random, labels):
    """Each has a path, a vector and pictures that nothing else has."""
    entries = []
    for label in labels:
        name, farm = random.bytes(8).hex(), random.choice(["", "north", "south"])
        columns = f'{{"farm": "{farm}"}}' if farm else ""
        record = Record(f"{name}.jpg", label, group=random.choice(["", "monday"]), columns=columns)
        entries.append(Entry(record, "/photos", random.bytes(16).hex()))
    thumbnails = [random.bytes(random.integers(20, 3000)) for _ in labels]
    uploads = [random.bytes(40_000) if random.random() < 0.1 else None for _ in labels]
    attachments = {"thumbnail": thumbnails, "upload": uploads}
    return NewImages(entries, units(random, len(labels)), attachments)


def add(backend, labels, seed=0):
    with backend.change("add") as change:
        return change.add(images(np.random.default_rng(seed), labels))


def check_against(view, oracle, random):
    """`oracle` has each id's entry, vector, thumbnail and upload."""
    every = random.permutation(numbers(*oracle))
    entries, vectors, thumbnails, uploads = zip(*map(oracle.get, every), strict=True)
    assert view.entries(every) == list(entries)
    assert np.array_equal(view.vectors(every), vectors)
    assert view.attachments("thumbnail", every) == list(thumbnails)
    assert view.has("upload", every).tolist() == [each is not None for each in uploads]
    assert view.identities(every).tolist() == [identity_of(e.record.label) for e in entries]
    assert view.groups(every).tolist() == [group_of(e.record.group) for e in entries]
    assert view.strangers().tolist() == [number for number in oracle if number < 0]

    enrolled = {number: own[0] for number, own in oracle.items() if number >= 0}
    labels = [entry.record.label for entry in enrolled.values()]
    assert dict(view.labels().values()) == {label: labels.count(label) for label in labels}
    assert (view.state.images, view.state.labels) == (len(labels), len(set(labels)))
    candidates = np.arange(-3, view.state.next_id + 2)
    assert candidates[view.are_enrolled(candidates)].tolist() == list(enrolled)
    one = enrolled[random.choice(list(enrolled))]
    theirs = [number for number, e in enrolled.items() if e.record.label == one.record.label]
    assert view.members(numbers(identity_of(one.record.label), 7)).tolist() == theirs
    for lookup in ("digest", "file_name", "place"):
        assert view.entries(view.find(lookup, [getattr(one, lookup), "none"])) == [one]

    queries, farms = units(random, 2), frozenset(["north", ""])
    passing = [n for n, entry in enrolled.items() if entry.other_cells.get("farm", "") in farms]
    for where, ids in {(): list(enrolled), (("farm", farms),): passing}.items():
        assert view.ids(where).tolist() == ids
        cosines = queries @ np.array([oracle[number][1] for number in ids]).reshape(-1, 8).T
        found = view.nearest(queries, 3, where)
        assert np.array_equal(found.ids[:, : len(ids)], numbers(*ids)[np.argsort(-cosines)[:, :3]])
        assert found.cosines[:, : len(ids)] == pytest.approx(-np.sort(-cosines)[:, :3], abs=1e-6)


def test_random_changes_match_an_oracle_and_erasing_leaves_no_byte(made):
    (backend, stored_bytes), random = made, np.random.default_rng(0)
    oracle, gone, names = {}, [], {}  # `names` has all the labels that each image has had
    labels = [f"label {random.bytes(6).hex()}" for _ in range(60)]
    for turn in range(45):
        kind = ("add", "remove", "relabel")[turn % 3]
        with backend.change(kind) as change:
            if kind == "add":
                new = images(random, random.choice(labels, 40).tolist())
                ids = change.add_strangers(new) if turn % 15 == 6 else change.add(new)
                parts = zip(new.entries, new.vectors, *new.attachments.values(), strict=True)
                oracle |= dict(zip(ids.tolist(), parts, strict=True))
            elif kind == "remove":
                ids = random.choice(list(oracle), len(oracle) // 3, replace=False)
                change.erase(ids)
                gone += map(oracle.pop, ids.tolist())
            else:
                old, new = random.choice([own[0].record.label for own in oracle.values()], 2)
                new = new if turn % 2 else f"renamed {turn:03}"
                editing.rename(change, old, new)
                for number, (entry, *rest) in oracle.items():
                    if entry.record.label == old:
                        record = entry.record._replace(label=new)
                        oracle[number] = entry._replace(record=record), *rest
            if turn % 4 == 0:
                check_against(change, oracle, random)
        for number, (entry, *_) in oracle.items():
            names.setdefault(number, set()).add(entry.record.label)
    backend.read(lambda view: check_against(view, oracle, random))
    assert backend.check() == []

    left = stored_bytes()
    forgotten = set().union(*names.values()) - set().union(*map(names.get, oracle))
    traces = [label.encode() for label in forgotten]
    for entry, vector, thumbnail, upload in gone:
        traces += [entry.record.path.encode(), vector.tobytes(), thumbnail[:16], thumbnail[-16:]]
        traces += [upload[:16], upload[-16:]] if upload else []
    assert forgotten
    assert [trace for trace in traces if trace in left] == []


def test_ids_count_up_and_are_never_used_again(backend):
    assert add(backend, "abc").tolist() == [0, 1, 2]
    with backend.change("remove") as change:
        change.erase(numbers(2))
        assert change.add(images(np.random.default_rng(1), "de"), numbers(5, 9)).tolist() == [5, 9]
        change.skip_to(12)
    assert add(backend, "f", seed=2).tolist() == [12]
    assert backend.read(lambda view: view.ids()).tolist() == [0, 1, 5, 9, 12]
    for absent in (2, 4, 13, -1, -2):
        with pytest.raises(NotEnrolled):
            backend.read(lambda view, absent=absent: view.vectors(numbers(0, absent)))


def test_a_change_is_seen_whole_or_not_at_all(backend):
    add(backend, "ab")
    before = backend.read(lambda view: view.state)
    with pytest.raises(KeyError), backend.change("add") as change, ThreadPoolExecutor() as other:
        change.add(images(np.random.default_rng(1), "c"))
        change.erase(numbers(0))
        assert other.submit(backend.read, lambda view: view.state).result() == before
        raise KeyError
    with backend.change("add"):
        pass
    assert backend.read(lambda view: (view.state, view.ids().tolist())) == (before, [0, 1])


def test_labels_are_kept_as_they_are(backend):
    odd = ["Bella ", "e\u0301", "a'); DROP TABLE images; --"]
    add(backend, [*odd, "Bella"])
    assert sorted(label for label, _ in backend.read(lambda v: v.labels()).values()) == sorted(
        [*odd, "Bella"]
    )
    assert backend.read(lambda view: view.odd_labels()) == odd[:2]
    assert backend.read(lambda view: view.ids((("label", frozenset(["Bella"])),))).tolist() == [3]


def test_details_are_attached_replaced_and_dropped(made):
    backend, stored_bytes = made
    ids = add(backend, "abc")
    for contents in ([b"first details", None, b"other details"], [b"second details", b"", None]):
        with backend.change("calibrate") as change:
            change.attach("details", ids, contents)
        assert backend.read(lambda view: view.attachments("details", ids)) == contents
    assert b"first details" not in stored_bytes()
    assert b"other details" not in stored_bytes()


def test_moved_images_are_found_at_their_new_place(backend):
    ids = add(backend, "ab")
    with backend.change("stage") as change:
        (before,) = change.entries(ids[:1])
        change.relocate(ids[:1], "/elsewhere")
    after = before._replace(root="/elsewhere")
    assert backend.read(lambda view: view.entries(view.find("place", [after.place]))) == [after]
    assert not len(backend.read(lambda view: view.find("place", [before.place])))


def test_each_model_has_its_vectors_and_its_calibration(made, model_file):
    backend, stored_bytes = made
    ids, new = add(backend, "abc"), units(np.random.default_rng(1), 3)
    old = backend.read(lambda view: view.vectors(ids))
    model_file.write_bytes(b"other weights")
    with backend.change("stage") as change:
        change.set_calibration({"threshold": 0.5})
        change.stage(SECOND, model_file)
        change.stage_vectors(SECOND, ids[:2], new[:2])
    with pytest.raises(ValueError, match="needs a vector"), backend.change("upgrade") as change:
        change.switch_to(SECOND)
    assert backend.read(lambda view: view.nearest(old, 1).ids[:, 0]).tolist() == [0, 1, 2]

    with backend.change("upgrade") as change:
        assert change.staged_ids(change.staged(SECOND.fingerprint)).tolist() == [0, 1]
        change.stage_vectors(SECOND, numbers(1, 2, 99), np.stack([old[0], new[2], old[0]]))
        change.switch_to(SECOND)
        assert change.nearest(new, 1).ids[:, 0].tolist() == [0, 1, 2]
    assert np.array_equal(backend.read(lambda view: view.vectors(ids)), new)
    assert backend.read(lambda view: view.model_file().read_bytes()) == b"other weights"
    assert backend.read(lambda view: view.calibration()) == {"threshold": 0.5}

    with backend.change("remove") as change:
        change.erase(ids[:1])
    assert [vector.tobytes() in stored_bytes() for vector in old] == [False, True, True]
    with backend.change("upgrade") as change:
        change.stage(THIRD, model_file)
        change.switch_to(THIRD, keep_vectors=True)
    assert np.array_equal(backend.read(lambda view: view.vectors(ids[1:])), new[1:])
    assert old[1].tobytes() not in stored_bytes()
    assert backend.check() == []


def test_a_cache_lasts_until_something_is_erased(backend):
    def store(state):
        backend.cache("lists", state, lambda path: path.write_bytes(b"cached"))

    ids = add(backend, "ab")
    store(state := backend.read(lambda view: view.state))
    add(backend, "c", seed=1)
    assert backend.read(lambda view: view.cached("lists")).read_bytes() == b"cached"
    with backend.change("remove") as change:
        change.erase(ids[:1])
    store(state)
    assert backend.read(lambda view: view.cached("lists")) is None


def test_a_sample_depends_on_its_seed_alone(backend):
    add(backend, "abcdefghij")
    first, again, other = (backend.read(lambda v, s=s: v.sample(4, s).tolist()) for s in "aab")
    assert first == again != other
    assert len(set(first)) == 4


def test_the_bin_keeps_all_of_an_image_out_of_every_list(backend):
    def lists(view):
        state, north = view.state, (("farm", frozenset(["north", "south", ""])),)
        return {
            "counts": (state.images, state.labels, state.bin),
            "ids": view.ids().tolist(),
            "filtered": view.ids(north).tolist(),
            "enrolled": ids[view.are_enrolled(ids)].tolist(),
            "members": view.members(numbers(*map(identity_of, "abc"))).tolist(),
            "found": view.find("digest", [entry.digest for entry in entries]).tolist(),
            "nearest": sorted(set(view.nearest(vectors, 5).ids.ravel().tolist()) - {-1}),
        }

    ids = add(backend, "aabc")
    entries, vectors = backend.read(lambda view: (view.entries(ids), view.vectors(ids)))
    before = backend.read(lists)
    with backend.change("bin") as change:
        change.set_binned(numbers(2, 0), True)
        within = lists(change)
    assert backend.read(lists) == within == {key: [1, 3] for key in before} | {"counts": (2, 2, 2)}
    assert backend.read(lambda view: view.nearest(vectors[:1], 1).ids[0, 0]) in (1, 3)
    assert backend.read(lambda view: view.pile("bin")).tolist() == [0, 2]
    assert backend.read(lambda view: (view.entries(ids), view.state.erasures)) == (entries, 1)
    assert backend.check() == []
    with backend.change("restore") as change:
        change.set_binned(numbers(0, 2), False)
        assert lists(change) == before
    assert backend.read(lists) == before
    assert backend.read(lambda view: view.state.erasures) == 2


def test_the_queue_changes_without_moving_the_state(made):
    (backend, stored_bytes), random = made, np.random.default_rng(1)
    add(backend, "ab")
    with backend.change("calibrate") as change:
        change.add_strangers(images(random, "x"))
    before = backend.read(lambda view: view.state)
    backend.cache("lists", before, lambda path: path.write_bytes(b"cached"))
    photos = images(random, ["", "", ""])
    photos.attachments["note"] = [b"first note", b"second note", b"third note"]
    with backend.change("queue") as change:
        assert change.set_aside("review", photos).tolist() == [-3, -4, -5]
    assert backend.read(lambda view: view.pile("review")).tolist() == [-3, -4, -5]
    with backend.change("queue") as change:
        change.erase(numbers(-5, -3))
        assert change.set_aside("review", images(random, [""])).tolist() == [-6]
    assert backend.read(lambda view: view.state) == replace(before, review=2)
    assert backend.read(lambda view: view.aside()).tolist() == [-2, -4, -6]
    assert backend.read(lambda view: view.attachments("note", numbers(-4))) == [b"second note"]
    assert backend.read(lambda view: view.cached("lists")) is not None
    assert b"first note" not in stored_bytes()
    assert backend.check() == []


def test_a_record_stands_for_cells_and_lasts_as_long_as_its_label(made):
    def passing(column, *values):
        return backend.read(lambda view: view.ids(((column, frozenset(values)),))).tolist()

    backend, stored_bytes = made
    north = Entry(Record("", "", columns='{"store": "north"}'))
    entries = [north._replace(record=north.record._replace(label=label)) for label in "abc"]
    a, b, c, d = map(identity_of, "abcd")
    records = {a: {"store": ["east", " west"], "price": 1.5}, b: {"store": [], "new": True}}
    with backend.change("describe") as change:
        change.add(NewImages(entries, units(np.random.default_rng(0), 3)))
        change.set_records(records | {d: {"store": "nowhere"}})
    found = backend.read(lambda view: view.records(numbers(b, d, a, c, b)))
    assert repr(found) == repr([records[b], None, records[a], None, records[b]])
    assert backend.read(lambda view: view.columns()) == {"store", "price", "new"}
    assert (passing("store", "west"), passing("store", "north")) == ([0], [1, 2])
    assert (passing("price", "1.5"), passing("price", "")) == ([0], [1, 2])
    assert passing("new", "true") == [1]

    with backend.change("bin") as change:
        change.set_binned(numbers(0), True)
        change.set_records({b: {"colour": "a replaced colour"}})
        change.set_records({b: None})
    assert (passing("store", "west"), passing("new", "true")) == ([], [])
    assert backend.read(lambda view: view.records(numbers(a, b))) == [records[a], None]
    with backend.change("remove") as change:
        change.erase(numbers(0))
    add(backend, "a")
    assert backend.read(lambda view: view.records(numbers(a))) == [None]
    assert not any(text in stored_bytes() for text in (b" west", b"a replaced colour"))
    assert backend.check() == []


def test_the_history_keeps_a_memo_until_its_last_image_is_erased(made):
    def memos(view):
        return [(memo.ids.tolist(), memo.content) for memo in view.memos(3)]

    backend, stored_bytes = made
    ids = add(backend, "abc")
    with backend.change("move") as change:
        change.by, change.facts = "Zoë's till", {"images": 2}
        change.relabel(ids[:2], "c")
        change.remember([Memo(ids[1::-1], {"was": "a former label"}), Memo(ids[:0], {"n": 1})])
        assert len(change.memos(change.state.change + 1)) == 2
    last, first = backend.read(lambda view: view.history(2))
    assert (last.change, *last[2:]) == (3, "move", "Zoë's till", {"images": 2})
    assert (first.kind, first.by, first.facts) == ("add", "", {})
    assert first.time <= last.time == pytest.approx(time.time(), abs=600)
    assert [each.kind for each in backend.read(lambda v: v.history(9, 3))] == ["add", "create"]
    assert backend.read(memos) == [([0, 1], {"was": "a former label"}), ([], {"n": 1})]
    for number, left in ((0, [[1], []]), (1, [[]])):
        with backend.change("remove") as change:
            change.erase(numbers(number))
        assert [ids for ids, _ in backend.read(memos)] == left
    assert b"a former label" not in stored_bytes()
    assert backend.check() == []


def test_a_detector_is_kept_replaced_and_dropped(made, tmp_path):
    backend, stored_bytes = made
    names = []
    for content in (b"first detector", b"second detector"):
        (file := tmp_path / "found.onnx").write_bytes(content)
        with backend.change("add") as change:
            change.set_detector(file)
        file.unlink()
        assert backend.read(lambda view: view.detector_file().read_bytes()) == content
        names.append(backend.read(lambda view: view.state.detector))
    with backend.change("add") as change:
        change.set_detector(None)
    assert backend.read(lambda view: (view.detector_file(), view.state.detector)) == (None, "")
    assert len(set(names)) == 2
    assert b"first detector" not in stored_bytes()


@pytest.mark.parametrize("keep_vectors", [False, True])
def test_it_can_switch_back_to_the_previous_model(keep_vectors, backend, model_file):
    ids, new = add(backend, "abc"), units(np.random.default_rng(1), 3)
    old, weights = backend.read(lambda view: view.vectors(ids)), model_file.read_bytes()
    model_file.write_bytes(b"other weights")
    with backend.change("upgrade") as change:
        change.set_binned(ids[:1], True)
        change.stage(SECOND, model_file)
        assert (change.previous(), change.staged_models()) == (None, [SECOND])
        change.stage_vectors(SECOND, ids, new)
        change.switch_to(SECOND, keep_vectors)
    assert backend.read(lambda view: (view.previous(), view.staged_models())) == (FIRST, [])
    assert backend.read(lambda view: view.model_file(FIRST).read_bytes()) == weights
    with backend.change("undo") as change:
        change.switch_to(FIRST)
    assert np.array_equal(backend.read(lambda view: view.vectors(ids)), old)
    assert backend.read(lambda view: view.nearest(old[1:], 1).ids[:, 0]).tolist() == [1, 2]
    assert backend.read(lambda view: (view.state.model, view.previous())) == (FIRST, SECOND)
    assert backend.check() == []


@pytest.mark.parametrize("way", ["copy_to", "salvage_to"])
def test_a_copy_is_the_same_gallery(way, backend, tmp_path, model_file):
    def contents(view):
        ids = np.concatenate([view.ids(), view.aside()])
        parts = view.entries(ids), view.vectors(ids).tolist(), view.attachments("thumbnail", ids)
        others = view.attachments("note", ids), view.records(view.identities(ids))
        files = view.model_file().read_bytes(), view.detector_file().read_bytes()
        state = replace(view.state, change=0, token="", erasures=0)
        return ids.tolist(), parts, others, files, state

    add(backend, "abcde")
    with backend.change("remove") as change:
        change.erase(numbers(1, 4))
        change.set_aside("review", images(np.random.default_rng(1), [""]))
        change.attach("note", numbers(0, -2), [b"reviewed", b"waiting"])
        change.add_strangers(images(np.random.default_rng(2), "x"))
        change.set_binned(numbers(2), True)
        change.set_records({identity_of("a"): {"price": 2}, identity_of("c"): {"price": 3}})
        change.set_detector(model_file)
        change.set_calibration({"threshold": 0.5})
    assert not getattr(backend, way)(tmp_path / "copy")
    assert LocalBackend.open(tmp_path / "copy").read(contents) == backend.read(contents)
