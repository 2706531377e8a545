"""The contract of the seam. A new back end passes it by adding itself to `BACKENDS`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearkin.data.catalog import Record
from nearkin.galleries.backend import Entry, NewImages, NotEnrolled, StoredModel
from nearkin.galleries.labels import group_of, identity_of
from nearkin.galleries.local.backend import LocalBackend

FIRST, SECOND, THIRD = (StoredModel(f"model-{n}.onnx", f"space {n}", 8, str(n)) for n in range(3))


def in_a_folder(tmp_path, model_file):
    """Gives the new back end, and a function for all the bytes that it has stored."""
    folder = tmp_path / "gallery"

    def stored_bytes():
        return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())

    return LocalBackend.create(folder, FIRST, model_file), stored_bytes


BACKENDS = [in_a_folder]


@pytest.fixture
def model_file(tmp_path):
    (path := tmp_path / "model").write_bytes(b"weights" * 1000)
    return path


@pytest.fixture(params=BACKENDS)
def made(request, tmp_path, model_file):
    return request.param(tmp_path, model_file)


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
                change.relabel(old, new := new if turn % 2 else f"renamed {turn:03}")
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


@pytest.mark.parametrize("way", ["copy_to", "salvage_to"])
def test_a_copy_is_the_same_gallery(way, backend, tmp_path):
    def contents(view):
        ids = np.concatenate([view.ids(), view.strangers()])
        parts = view.entries(ids), view.vectors(ids).tolist(), view.attachments("thumbnail", ids)
        return ids.tolist(), parts, view.state.next_id, view.model_file().read_bytes()

    add(backend, "abcd")
    with backend.change("remove") as change:
        change.erase(numbers(1, 3))
        change.add_strangers(images(np.random.default_rng(1), "x"))
    assert not getattr(backend, way)(tmp_path / "copy")
    assert LocalBackend.open(tmp_path / "copy").read(contents) == backend.read(contents)
