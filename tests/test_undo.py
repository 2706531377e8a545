"""Changes are taken back exactly, and what was erased is nowhere that an undo could find it."""

import json
import time

import numpy as np
import pytest

from nearkin import Gallery, InputError
from nearkin.cli import main
from nearkin.data.catalog import Record
from nearkin.galleries import editing
from nearkin.galleries.backend import Entry, NewImages
from nearkin.galleries.labels import identity_of
from nearkin.galleries.local.index import folder as index_folder
from nearkin.galleries.originals import digest_of
from small_detectors import rectangle_detector
from stored_galleries import MODEL, QUERIES, SIMILAR_MODEL, noise


def photos_of(strays):
    return [sorted(folder.iterdir()) for folder in sorted(strays.glob("*/"))]


def first_gallery(place, strays):
    gallery, photos = Gallery.create(place, MODEL), photos_of(strays)[:6]
    gallery.add([f for own in photos for f in own[:3]], [f"first-{n // 3}" for n in range(18)])
    return gallery


def describe(gallery, records):
    with gallery._changing("describe") as change:
        editing.describe(change, records)


def queue(gallery, file, **note):
    """As the server keeps a photo for review."""
    entry = Entry(Record("asked.png"), "", digest_of(file, None))
    attached = {"upload": [file], "note": [json.dumps({"time": 1, **note}).encode()]}
    with gallery._backend.change("queue") as change:
        vectors = gallery._model.of(change).embed([file])
        return change.set_aside("review", NewImages([entry], vectors, attached))


def answers(gallery):
    labels = np.array(list(map(identity_of, gallery.labels())), np.int64)
    records = gallery._backend.read(lambda view: view.records(labels))
    return gallery.info(), gallery.items(), records, gallery.identify_vectors(QUERIES, k=3)


class RandomChanges:
    """Each call makes one change. There is one upgrade and one set of strangers at most."""

    def __init__(self, gallery, strays, seed):
        self.gallery, self.random = gallery, np.random.default_rng(seed)
        self.files = [f for own in photos_of(strays)[:12] for f in own[3:]]
        self.strangers = [own[0] for own in photos_of(strays)[12:]]
        self.kinds = 2 * ["add", "upload", "move", "rename", "merge", "describe", "bin", "restore"]
        self.kinds += ["bin_label", "calibrate", "give_strangers", "upgrade"]
        self.random.shuffle(self.kinds)

    def __iter__(self):
        for kind in self.kinds:
            before = self.gallery.history(1)
            getattr(self, kind)()
            if self.gallery.history(1) != before:
                yield kind

    def label(self):
        return str(self.random.choice(list(self.gallery.labels())))

    def new_label(self):
        return f"label {self.random.bytes(6).hex()}"

    def any_label(self):
        return self.label() if self.random.random() < 0.5 else self.new_label()

    def ids(self, count):
        return self.random.choice([each["id"] for each in self.gallery.items()], count, False)

    def add(self):
        self.gallery.add([self.files.pop() for _ in range(3)], self.any_label())

    def upload(self):
        self.gallery.add(list(map(noise, self.random.integers(1 << 30, size=3))), self.any_label())

    def move(self):
        self.gallery.move(self.ids(3), self.any_label())

    def rename(self):
        self.gallery.relabel(self.label(), self.new_label())

    def merge(self):
        self.gallery.relabel(self.label(), self.label())

    def describe(self):
        fields = ["price", "stores", "colour"]
        labels = dict.fromkeys(self.label() for _ in range(4))
        describe(self.gallery, {n: {self.random.choice(fields): self.new_label()} for n in labels})

    def bin(self):
        self.gallery.bin(ids=self.ids(2))

    def bin_label(self):
        self.gallery.bin(self.label())

    def restore(self):
        self.gallery.restore([each["id"] for each in self.gallery.binned()][:3])

    def calibrate(self):
        self.gallery.calibrate(false_accept_rate=0.2)

    def give_strangers(self):
        self.gallery.calibrate(self.strangers)

    def upgrade(self):
        self.gallery.upgrade(SIMILAR_MODEL, embed_again=True, force=True)


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


@pytest.mark.parametrize("seed", SEEDS)
def test_as_many_undos_as_changes_pass_through_every_earlier_state(seed, place, strays):
    gallery = first_gallery(place, strays)
    states = [answers(gallery)]
    states += (answers(gallery) for _ in RandomChanges(gallery, strays, seed))
    next_id = gallery._backend.read(lambda view: view.state.next_id)
    assert len(states) > 15
    for state in reversed(states[:-1]):
        assert gallery.undo()["is_undone"]
        assert answers(gallery) == state
    assert gallery.check()["damage"] == []
    assert gallery.add([noise(1)], "later")["ids"] == range(next_id, next_id + 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_removed_on_the_way_leaves_no_byte_and_never_returns(
    seed, place, stored_bytes, strays
):
    def note_traces(view):
        ids = np.concatenate([view.ids(), view.pile("bin")])
        pictures = (view.attachments(kind, ids) for kind in ("thumbnail", "upload"))
        parts = zip(ids.tolist(), view.entries(ids), view.vectors(ids), *pictures, strict=True)
        for number, entry, vector, *files in parts:
            own = {vector.tobytes(), entry.digest.encode(), entry.record.label.encode()}
            own |= {file[-60:-20] for file in files if file}
            record = view.records(view.identities(np.array([number])))[0] or {}
            traces.setdefault(number, set()).update(own, map(str.encode, record.values()))

    gallery, traces, removed = first_gallery(place, strays), {}, set()
    first, changes = gallery.items(), RandomChanges(gallery, strays, seed)
    gallery._backend.read(note_traces)
    for turn, _ in enumerate(changes):
        gallery._backend.read(note_traces)
        if turn % 5 == 4:
            files = [noise(turn), noise(turn + 100)]
            secret = gallery.add(files, label := changes.new_label())["ids"]
            describe(gallery, {label: {"owner": changes.new_label()}})
            queue(gallery, files[0])
            gallery._backend.read(note_traces)
            gallery.relabel(label, label := changes.new_label())
            gallery.bin(ids=secret[1])
            gallery._backend.read(note_traces)
            one = changes.ids(1).tolist()
            assert gallery.remove(label, ids=one) == len({*secret, *one})
            removed |= {*secret, *one}

    def check_erased():
        kept = set().union(*(own for number, own in traces.items() if number not in removed))
        erased, left = set().union(*map(traces.get, removed)) - kept, stored_bytes()
        assert len(erased) > 30
        assert [trace for trace in erased if trace in left] == []

    check_erased()
    for _ in gallery.history(1000)[:-2]:  # all but making it, and its first images
        gallery.undo()
    assert gallery.items() == [item for item in first if item["id"] not in removed]
    check_erased()
    assert gallery.check()["damage"] == []


@pytest.fixture
def gallery(strays, tmp_path):
    return first_gallery(tmp_path / "gallery", strays)


def test_an_undo_after_a_removal_takes_nothing_else_back(gallery, messages):
    gallery.remove("first-0")
    assert (gallery.undo()["is_undone"], len(gallery)) == (False, 15)
    assert "stay erased" in messages[-1]
    assert (gallery.undo()["kind"], len(gallery)) == ("add", 0)
    with pytest.raises(InputError, match="no change left"):
        gallery.undo()


def test_only_the_last_upgrade_can_be_taken_back(gallery):
    gallery.upgrade(SIMILAR_MODEL, embed_again=True, force=True)
    second = answers(gallery)
    gallery.upgrade(MODEL)
    assert [gallery.undo()["is_undone"] for _ in range(2)] == [True, False]
    assert answers(gallery) == second


def test_a_first_detector_goes_with_the_add_that_gave_it(gallery, tmp_path):
    gallery.add([noise(1)], "new", detector=rectangle_detector(tmp_path / "found.onnx"), whole=True)
    gallery.move(0, "new")
    has_one = [gallery.undo() and gallery.info()["detector"] for _ in range(2)]
    assert has_one == [True, False]


def test_an_upload_goes_to_the_bin_and_a_reviewed_photo_back_to_the_queue(gallery):
    (waiting,) = queue(gallery, noise(1), named=None)
    with gallery._changing("add") as change:
        ids = np.array([waiting])
        entry = change.entries(ids)[0]._replace(record=Record("asked.png", "first-1"))
        note = json.dumps({"time": 1, "reviewed": time.time()}).encode()
        change.add(NewImages([entry], change.vectors(ids), {"upload": [noise(1)], "note": [note]}))
        change.erase(ids)
    (upload,) = gallery.add([noise(2)], "first-2")["ids"]
    gallery.undo(), gallery.undo()
    assert [(each["id"], each["label"]) for each in gallery.binned()] == [(upload, "first-2")]
    again = gallery._backend.read(lambda view: view.pile("review"))
    assert again.tolist() == [waiting - 1]
    found = gallery._backend.read(lambda v: [v.attachments(k, again) for k in ("upload", "note")])
    assert found == [[noise(1)], [b'{"time": 1}']]

    gallery.add([noise(2)], "first-3")
    assert gallery.restore(upload) == 0  # or one photo would have two labels
    assert (gallery.empty_bin(), gallery.binned()) == (1, [])


def test_removing_an_identity_erases_the_waiting_photos_that_were_named_as_it(gallery):
    _, other = queue(gallery, noise(1), named=0), queue(gallery, noise(2), named=3)
    gallery.remove("first-0", ids=3)
    assert gallery._backend.read(lambda view: view.pile("review")).tolist() == other.tolist()


def test_an_indexed_gallery_neither_finds_its_bin_nor_loses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(index_folder, "MOST_EXACT", 200)
    gallery = Gallery.create(tmp_path / "gallery", MODEL)
    vectors = np.random.default_rng(0).normal(size=(600, 16))
    gallery.add_vectors(vectors, np.arange(600) // 200)
    gallery.bin(ids=range(20))
    assert gallery.nearest(vectors[:40], k=5)[1].min() >= 20
    gallery.reindex()
    gallery.undo()
    assert any((gallery.folder / "cells").iterdir())
    assert gallery.nearest(vectors[:40], k=1)[1][:, 0].tolist() == list(range(40))


def test_a_change_is_refused_inside_its_transaction(gallery):
    def refuse(view):
        raise InputError(f"It has {view.state.images} images now.")

    with pytest.raises(InputError, match="18 images now"):
        gallery.acting(only_if=refuse).remove("first-0")
    assert len(gallery) == 18


def test_the_commands(gallery, capsys):
    folder = str(gallery.folder)
    gallery.acting("Zoë").relabel("first-0", "first-1")
    gallery.move([6], "Dot")
    assert main(["gallery", "undo", folder, "--change", "3"]) == 2
    assert "next is 4, not 3" in capsys.readouterr().err
    assert main(["gallery", "undo", folder]) == 0
    assert "Took back change 4: Moved 1 image from first-2 to Dot." in capsys.readouterr().out
    assert main(["gallery", "history", folder, "--count", "3"]) == 0
    assert [line.split("  ")[-1] for line in capsys.readouterr().out.splitlines()] == [
        "Took back change 4.",
        "Moved 1 image from first-2 to Dot. (undone)",
        "Merged first-0 into first-1. By Zoë.",
    ]
