"""The review queue: what it keeps, how it groups and orders, and what each answer changes."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nearkin
from helpers import start
from nearkin.data.catalog import Record
from nearkin.galleries.backend import Entry
from nearkin.galleries.reviewing.grouping import LARGEST_GROUP
from nearkin.galleries.reviewing.keeping import Limits, Waiting, as_images
from nearkin.galleries.reviewing.notes import Note

ROOMY = Limits(megabytes=100, days=30)


def ask_and_keep(gallery, photos, limits=ROOMY):
    """As a server does."""
    with gallery._desk.keeper.running(limits):
        return gallery.identify([photo.read_bytes() for photo in photos])


def cases(gallery, kind="photos"):
    return [case for case in gallery.review.cases(1000)["cases"] if case["kind"] == kind]


def waiting(gallery):
    return sorted((number for case in cases(gallery) for number in case["ids"]), reverse=True)


def uploads(gallery):
    """Of all that the queue stores, discarded or not."""
    return gallery._backend.read(lambda view: view.attachments("upload", view.pile("review")))


@pytest.fixture
def strangers(strays):
    return sorted(strays.glob("beetle-011[2-5]/*.jpg"))


class World:
    """A gallery of made-up vectors, in which each identity's lie close around its centre."""

    def __init__(self, gallery):
        self.gallery, self.random = gallery, np.random.default_rng(0)
        self.centres = self.random.normal(size=(60, 16))
        for identity in range(30):
            gallery.add_vectors(self.near(identity, 40 if identity == 0 else 4), identity)

    def near(self, identity, count):
        vectors = self.centres[identity] + self.random.normal(0, 0.15, (count, 16))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    def queue(self, identity, count, **note):
        entries = (Entry(Record(""), "", self.random.bytes(16).hex()) for _ in range(count))
        paired = zip(entries, self.near(identity, count), strict=True)
        photos = [Waiting(entry, vector, None, None, Note(**note)) for entry, vector in paired]
        with self.gallery._backend.change("queue") as change:
            return change.set_aside("review", as_images(photos)).tolist()


@pytest.fixture(scope="module")
def _world(exported, tmp_path_factory):
    return World(nearkin.Gallery.create(tmp_path_factory.mktemp("world") / "herd", exported))


@pytest.fixture
def world(_world, tmp_path):
    world = object.__new__(World)
    world.centres, world.random = _world.centres, np.random.default_rng(1)
    world.gallery = nearkin.Gallery.open(shutil.copytree(_world.gallery.folder, tmp_path / "herd"))
    return world


def test_only_unknown_and_doubtful_photos_are_kept_and_each_once(herd, strays, tmp_path):
    Image.new("L", (40, 40)).save(blank := tmp_path / "blank.png")
    fresh = sorted(strays.glob("*/0[45].jpg"))
    history = herd.history()
    herd.identify(fresh)
    assert not uploads(herd)
    answers = ask_and_keep(herd, [*fresh, *fresh, blank, strays / "beetle-0100/00.jpg"])
    is_sure = [bool(each["label"] and each["confidence"] >= 0.999) for each in answers]
    expected = [photo.read_bytes() for photo, sure in zip(fresh, is_sure, strict=False) if not sure]
    assert expected
    ask_and_keep(herd, fresh)
    assert sorted(uploads(herd)) == sorted(expected)
    assert herd.history() == history


def test_the_oldest_go_at_the_limits_but_never_what_a_user_gave(herd, strangers, monkeypatch):
    herd.review.add([strangers[0].read_bytes()])
    for photo in strangers[1:12]:
        ask_and_keep(herd, [photo], Limits(megabytes=0.008, days=1))
    given, *kept = uploads(herd)
    assert given == strangers[0].read_bytes()
    assert 0 < sum(map(len, kept)) < 8000
    assert kept[0] != strangers[1].read_bytes()
    tomorrow = time.time() + 86_500
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    ask_and_keep(herd, [], Limits(megabytes=100, days=1))
    assert uploads(herd) == [given]


def test_an_enrolled_photo_names_and_undo_puts_it_back(enrolled, place, strangers):
    nearkin.Gallery.open(enrolled).copy(place)
    herd = nearkin.Gallery.open(place)
    herd.review.add([photo.read_bytes() for photo in strangers[:3]])
    ids = waiting(herd)
    assert herd.review.enrol(ids[:2], " Rosa ") == 2
    assert herd.identify(strangers[0])[0]["label"] == "Rosa"
    assert waiting(herd) == ids[2:]
    shown, asked = herd.review.candidates(ids[2]), herd.identify(strangers[2])[0]
    assert [c["label"] for c in shown["candidates"]] == [c["label"] for c in asked["candidates"]]
    for gone in (ids[0], 0, "a", 1 << 70):
        with pytest.raises(nearkin.InputError, match="waits for review"):
            herd.review.enrol([ids[2], gone], "Rosa")
    herd.undo()
    assert len(waiting(herd)) == 3
    assert "Rosa" not in herd.labels()
    ask_and_keep(herd, strangers[3:12])
    herd.review.discard(waiting(herd)[:3])
    assert len(uploads(herd)) - 3 == len(waiting(herd)) > 0


def test_a_photo_is_not_enrolled_twice(herd, strangers):
    herd.review.add(strangers[:1])
    ids = herd.add(strangers[:1], "Wrong")["ids"]
    assert not waiting(herd)
    assert herd.review.add(strangers[:1])["already_enrolled"] == 1
    herd.bin("Wrong")
    herd.review.add(strangers[:1])
    herd.restore(ids)
    herd.review.enrol(waiting(herd), "Right")
    assert [item["id"] for item in herd.items("Right")] == list(ids)


def test_a_discarded_photo_can_come_back_and_is_then_erased(herd, strangers, monkeypatch):
    herd.review.add([strangers[0].read_bytes()])
    ids = waiting(herd)
    herd.review.discard(ids)
    assert not waiting(herd)
    herd.review.restore(ids)
    herd.review.discard(waiting(herd))
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    ask_and_keep(herd, [], limits=None)
    assert not uploads(herd)
    tail = strangers[0].read_bytes()[-100:]
    assert not any(tail in file.read_bytes() for file in herd.folder.rglob("*") if file.is_file())


def test_groups_hold_one_identity_and_stay_as_photos_come(world):
    first = [world.queue(identity, 3) for identity in range(40, 50)]
    assert sorted(case["ids"] for case in cases(world.gallery)) == sorted(first)
    first[0] += world.queue(40, 2)
    many = world.queue(50, LARGEST_GROUP + 2)
    expected = sorted([*first, many[:LARGEST_GROUP], many[LARGEST_GROUP:]])
    assert sorted(case["ids"] for case in cases(world.gallery)) == expected
    afresh = nearkin.Gallery.open(world.gallery.folder)
    assert sorted(case["ids"] for case in cases(afresh)) == expected


def test_large_likely_groups_of_thin_identities_come_first(world):
    thin = [world.gallery.items(label)[0]["id"] for label in (1, 2, 3)]
    expected = [
        world.queue(1, 3, confidence=0.9, nearest=thin[0]),
        world.queue(2, 1, confidence=0.9, nearest=thin[1]),
        world.queue(0, 1, confidence=0.9, nearest=0),
        world.queue(40, 1, confidence=0.2, nearest=thin[2]),
    ]
    assert [case["ids"] for case in cases(world.gallery)] == expected
    assert world.gallery.review.cases(1, offset=2)["cases"][0]["ids"] == expected[2]


def test_a_split_identity_is_asked_about_until_it_is_settled(world):
    gallery = world.gallery
    assert not cases(gallery, "split")
    gallery.add_vectors(world.near(5, 4), "again")
    (case,) = cases(gallery, "split")
    assert [each["label"] for each in case["identities"]] == ["5", "again"]
    gallery.review.dismiss(case["key"])
    gallery.relabel("again", "renamed")
    gallery.add_vectors(world.near(5, 1), "renamed")
    assert not cases(nearkin.Gallery.open(gallery.folder), "split")
    gallery.review.reopen(case["key"])
    assert len(cases(gallery, "split")) == 1
    gallery.relabel("renamed", "5")
    assert not cases(gallery, "split")


def test_a_wrong_label_is_asked_about_until_it_is_settled(world):
    gallery = world.gallery
    world.queue(40, 5)
    (wrong,) = gallery.add_vectors(world.near(5, 1), 6).tolist()
    case = gallery.review.cases()["cases"][0]
    assert (case["kind"], case["ids"]) == ("suspect", [wrong])
    assert [each["label"] for each in case["identities"]] == ["6", "5"]
    gallery.review.dismiss(case["key"])
    assert not cases(gallery, "suspect")
    gallery.review.reopen(case["key"])
    assert cases(gallery, "suspect")
    gallery.move(wrong, 5)
    assert not cases(gallery, "suspect")
    with pytest.raises(nearkin.InputError, match="not the key"):
        gallery.review.dismiss("suspect:-1:x")


def test_groups_that_the_gallery_knows_are_not_enrolled_twice(herd, strays, tmp_path, messages):
    copies = []
    for photo in sorted(strays.glob("beetle-0103/0[0-3].jpg")):
        copies.append(tmp_path / f"{photo.stem}.png")
        Image.open(photo).save(copies[-1])
    new = sorted(strays.glob("beetle-0113/*.jpg"))
    labels = ["new-0a1b2c-1"] * len(copies) + ["new-0a1b2c-2"] * len(new)
    done = herd.add([*copies, *new], labels)
    likeness = [{"label": "new-0a1b2c-1", "looks_like": "beetle-0103"}]
    assert (done["added"], done["known_groups"]) == (len(new), likeness)
    assert len(waiting(herd)) == len(copies)
    assert any("went to the review queue" in message for message in messages)
    forced = herd.add(copies, labels[0], force=True)
    assert (forced["added"], forced["second_labels"]) == (len(copies), likeness)


def test_limits_need_keeping(enrolled):
    with pytest.raises(nearkin.InputError, match="Add that flag"):
        nearkin.serve(enrolled, review_days=7)


def test_a_gallery_of_version_1_has_an_empty_queue(tmp_path):
    old = next(Path(__file__).parent.glob("fixtures/version-1/**/gallery.json")).parent
    gallery = nearkin.Gallery.open(shutil.copytree(old, tmp_path / "old"))
    assert gallery.review.cases()["photos"] == 0


def test_the_command_queues_photos_and_counts_them(herd, strays):
    folders = (strays / "beetle-0112", strays / "beetle-0100")
    with start("gallery", "review", herd.folder, *folders, "--json") as command:
        printed = json.loads(command.communicate()[0])
    assert (printed["queued"], printed["already_enrolled"], printed["waiting"]) == (8, 4, 8)
    assert herd.review.add(folders[0])["already_queued"] == 6
