"""A gallery after damage, crashes, a full disk and writers that overlap."""

import errno
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nearkin
from forking import Forked
from nearkin import Gallery, InputError, NearkinError
from nearkin.cli import main
from nearkin.galleries import upgrading
from nearkin.galleries.local import caches, database, packing
from nearkin.galleries.local.backend import LocalBackend
from nearkin.galleries.local.connection import Connection
from nearkin.galleries.local.index import folder as index_folder
from nearkin.galleries.originals import Originals
from stored_galleries import (
    HARMS,
    MODEL,
    PHOTOS,
    QUERIES,
    SIMILAR_MODEL,
    STORED,
    answers_of,
    files_of,
    follow_advice,
    is_right_or_refused,
    noise,
    stored_images,
    zero,
)

DATABASE = "gallery.sqlite"
CHANGES = {
    "add": lambda gallery: gallery.add([noise(7, side=128), noise(8)], "new"),
    "remove": lambda gallery: gallery.remove(["Dot", "0"]),
    "relabel": lambda gallery: gallery.relabel("Dot", "0"),
    "upgrade": lambda gallery: gallery.upgrade(SIMILAR_MODEL, embed_again=True, force=True),
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A gallery with files, uploads, strangers and an upgrade; and its copy from before that."""
    folder = tmp_path_factory.mktemp("history")
    rows = [f"{photo},{n},{('north', 'south')[n % 2]}\n" for n in range(3) for photo in PHOTOS[n]]
    (folder / "herd.csv").write_text("path,label,farm\n" + "".join(rows))
    gallery = Gallery.create(folder / "now", SIMILAR_MODEL)
    gallery.add(folder / "herd.csv")
    gallery.add([PHOTOS[3][0].read_bytes()], "Dot")
    gallery.copy(folder / "older")
    gallery.remove(ids=1)
    gallery.calibrate([PHOTOS[4][0], PHOTOS[5][0]], false_accept_rate=0.3)
    gallery.upgrade(MODEL, embed_again=True, force=True)
    gallery.add([PHOTOS[3][1].read_bytes(), noise(0, side=96)], "Dot")
    return folder / "now", folder / "older"


@pytest.fixture
def gallery(history, tmp_path):
    return Gallery.open(shutil.copytree(history[0], tmp_path / "gallery"))


@pytest.fixture
def indexed(gallery, monkeypatch):
    """With a cell index and a cache, as a large one has."""
    monkeypatch.setattr(index_folder, "MOST_EXACT", 100)
    vectors = np.random.default_rng(0).normal(size=(300, 16))
    gallery.add_vectors(vectors, np.arange(300) // 10 + 100)
    backend = LocalBackend.open(gallery.folder)
    backend.cache("lists", backend.read(lambda view: view.state), lambda to: to.write_text("cache"))
    backend.close()
    return gallery.folder


@pytest.mark.parametrize("harm", [*HARMS, "older"])
def test_every_file_but_the_database_can_be_lost(harm, indexed, history):
    right, images = answers_of(indexed), stored_images(indexed)
    names = [name for name in files_of(indexed) if not name.startswith(DATABASE)]
    assert {Path(name).parts[0] for name in names} > {"cells", "cache", "gallery.json"}
    for number, name in enumerate(names):
        folder = shutil.copytree(indexed, indexed.with_name(str(number)))
        if harm == "older":
            shutil.copy(STORED / "used-gallery/before-upgrade.json", folder / name)
        else:
            HARMS[harm](folder / name)
        assert Gallery.open(folder).check()["ok"]
        assert answers_of(folder) == right, name
        assert follow_advice(folder) == (folder, [])
        assert Gallery.open(folder).check()["damage"] == [], name
        assert stored_images(folder) == images


def test_an_older_database_gives_exactly_its_older_state(indexed, history):
    reader = Gallery.open(indexed)
    reader.identify(PHOTOS[0][0])
    shutil.copyfile(history[1] / DATABASE, indexed / DATABASE)
    assert reader.items() == Gallery.open(history[1]).items()
    assert answers_of(indexed) == answers_of(history[1])
    assert LocalBackend.open(indexed).read(lambda view: view.cached("lists")) is None
    vectors = np.random.default_rng(1).normal(size=(300, 16))  # under ids that others have had
    ids = reader.add_vectors(vectors, "again")
    assert reader.nearest(vectors, k=1)[1][:, 0].tolist() == ids.tolist()


def test_a_lost_database_is_never_taken_for_an_empty_gallery(gallery, capsys):
    for harm in (lambda path: path.write_bytes(b""), Path.unlink):
        harm(gallery.folder / DATABASE)
        before = files_of(gallery.folder)
        assert set(answers_of(gallery.folder).values()) == {"refused"}
        adding = ["gallery", "add", gallery.folder, STORED / "images", "--model", MODEL]
        assert main(list(map(str, adding))) == 2
        assert main(["gallery", "check", str(gallery.folder)]) == 1
        assert "backup" in capsys.readouterr().out
        assert files_of(gallery.folder) == before


def check_damaged_database(folder, right, images):
    """Returns whether the damage showed."""
    assert is_right_or_refused(answers_of(folder), right)
    if Gallery.open(folder).check()["ok"]:
        assert stored_images(folder) == images
        return False
    with pytest.raises(InputError, match="--salvage"):
        Gallery.open(folder).copy(folder.with_name("refused"))
    salvaged, lost = follow_advice(folder)
    assert Gallery.open(salvaged).check()["damage"] == []
    found, listed = stored_images(salvaged), {each["id"] for each in lost}
    for number in (number for number in images if number >= 0 and number not in listed):
        assert found[number][0::2] == images[number][0::2]
        assert found[number][3] == images[number][3]
        assert np.frombuffer(found[number][1], "f") @ np.frombuffer(images[number][1], "f") > 0.999
    return True


@pytest.mark.parametrize("length", [pytest.param(6, marks=pytest.mark.slow), 4096])
def test_a_partly_zeroed_database_answers_right_or_refuses(length, history, tmp_path, tries=14):
    right, images = answers_of(history[0]), stored_images(history[0])
    pages = np.fromfile(history[0] / DATABASE, np.uint8).reshape(-1, 1 << 14)
    is_of_a_table = np.isin(pages[:, 0], [2, 5, 10, 13])  # the others are mostly the models'
    random, shown = np.random.default_rng(length), 0
    for page in np.resize(random.permutation([0, *np.flatnonzero(is_of_a_table)]), tries):
        folder = shutil.copytree(history[0], tmp_path / "gallery")
        start = page * pages.shape[1] + random.choice(np.flatnonzero(pages[page]))
        zero(folder / DATABASE, start, length)
        shown += check_damaged_database(folder, right, images)
        shutil.rmtree(folder)
    assert shown > tries / 2


@pytest.mark.parametrize("pages", [range(2), range(3, 6)])
def test_all_is_salvaged_without_the_first_pages_or_the_lists(pages, gallery, monkeypatch):
    monkeypatch.setattr(packing, "_LEAST_WASTE", 0)
    gallery.add([noise(seed, side=300) for seed in range(8)], "large")
    gallery.remove("large")  # which writes the database anew
    images = stored_images(gallery.folder)
    zero(gallery.folder / DATABASE, pages.start << 14, len(pages) << 14)
    salvaged, lost = follow_advice(gallery.folder)
    assert (stored_images(salvaged), lost) == (images, [])


def test_a_cut_database_is_salvaged_up_to_the_cut(gallery, history, capsys):
    path, new = gallery.folder / DATABASE, gallery.folder.with_name("new")
    os.truncate(path, path.stat().st_size - 20_000)
    assert check_damaged_database(gallery.folder, answers_of(history[0]), stored_images(history[0]))
    assert main(["gallery", "copy", str(gallery.folder), str(new), "--salvage"]) == 0
    assert "lost.csv lists it" in capsys.readouterr().err
    assert len(Gallery.open(new)) >= 8


def test_a_damaged_vector_is_named_and_made_again_from_its_upload(gallery):
    images = stored_images(gallery.folder)
    number, path = max(images), gallery.folder / DATABASE
    zero(path, path.read_bytes().index(images[number][1]), 8)
    (damage,) = gallery.check()["damage"]
    assert f"the vector of 1 image (id {number})" in damage["problem"]
    salvaged, lost = follow_advice(gallery.folder)
    assert (lost, len(Gallery.open(salvaged))) == ([], len(gallery))


def summary_of(folder):
    gallery = Gallery.open(folder)
    assert gallery.check()["ok"]
    return stored_images(folder), gallery.info()["threshold"]


@pytest.mark.parametrize("change", CHANGES)
def test_a_crash_at_any_step_leaves_all_of_a_change_or_none(change, gallery, monkeypatch):
    before, moments, run = summary_of(gallery.folder), [], Connection.run

    def keep_moment(*_):
        moments.append(shutil.copytree(gallery.folder, gallery.folder.with_name(str(len(moments)))))

    def watched(connection, statement, *values, **options):
        if statement.startswith(("COMMIT", "PRAGMA wal_checkpoint")):
            keep_moment()
        return run(connection, statement, *values, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", keep_moment)
        patch.setattr(Connection, "run", watched)
        CHANGES[change](gallery)
    assert not list(gallery.folder.glob(f"{DATABASE}-*"))  # at rest, there is no journal to lose
    after, found = summary_of(gallery.folder), list(map(summary_of, moments))
    committed = found.count(after)
    assert 0 < committed < len(found)
    assert found == [before] * (len(found) - committed) + [after] * committed


def test_a_full_disk_refuses_a_change_and_leaves_the_gallery_as_it_was(gallery, monkeypatch):
    before, open_to_write = summary_of(gallery.folder), database.Database._open_to_write

    def with_no_room(self):
        (connection := open_to_write(self)).set(max_page_count=1)  # so, no more than it has
        return connection

    monkeypatch.setattr(database.Database, "_open_to_write", with_no_room)
    for change in ("add", "upgrade"):
        with pytest.raises(NearkinError, match=r"as it was.*No space left"):
            CHANGES[change](gallery)
    assert summary_of(gallery.folder) == before


WRITER = """
import sys, numpy, nearkin
gallery = nearkin.Gallery.open(sys.argv[1])
for turn in range(1000):
    gallery.add_vectors(numpy.eye(16)[:2], f"theirs {turn}")
    print(turn, flush=True)
"""


@pytest.mark.parametrize("is_on_network", [False, True])
def test_copies_and_writers_overlap_and_a_kill_loses_nothing(is_on_network, gallery, monkeypatch):
    monkeypatch.setattr(database, "is_on_network", lambda _: is_on_network)
    gallery, before = Gallery.open(gallery.folder), len(gallery)
    gallery.relabel("0", "zero")
    copies = [gallery.folder.with_name(f"copy {number}") for number in range(4)]
    command = [sys.executable, "-c", WRITER, gallery.folder]
    with Forked(command, stdout=subprocess.PIPE) as writer, ThreadPoolExecutor(3) as pool:
        writer.stdout.readline()
        added = pool.map(lambda turn: gallery.add_vectors(QUERIES[:2], f"ours {turn}"), range(4))
        for copy in copies:
            gallery.copy(copy)
            assert gallery.identify(PHOTOS[0][0], threshold=0.99)[0]["label"] == "zero"
        assert len(np.unique(list(added))) == 8
        writer.kill()
        acknowledged = 1 + len(writer.stdout.readlines())
    theirs = [item["label"] for item in gallery.items() if item["label"].startswith("theirs")]
    assert theirs == [f"theirs {turn // 2}" for turn in range(len(theirs))]
    assert len(theirs) in (2 * acknowledged, 2 * acknowledged + 2)
    for copy in map(Gallery.open, [*copies, gallery.folder]):
        assert copy.check()["damage"] == []
        assert (len(copy) - before) % 2 == 0
        assert copy.items() == gallery.items()[: len(copy)]
    uses_shared_memory = (gallery.folder / DATABASE).read_bytes()[18] == 2
    assert uses_shared_memory != is_on_network


def test_a_file_system_without_locks_works(gallery, monkeypatch):
    monkeypatch.setattr(database, "has_system_locks", lambda _: False)
    reader, writer = Gallery.open(gallery.folder), Gallery.open(gallery.folder)
    sizes = []

    def read_during_a_change(view):
        sizes.append(view.state.images)
        if len(sizes) == 1:
            writer.add_vectors(QUERIES[0], "meanwhile")
        return len(view.ids())

    assert reader._backend.read(read_during_a_change) == sizes[0] + 1 == sizes[1]
    assert reader.check()["damage"] == []


def test_a_read_only_gallery_answers_also_without_its_model_file(gallery, history, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    right, write = answers_of(history[0]), caches._written
    (gallery.folder / Gallery.open(history[0]).info()["model"]).unlink()
    before = files_of(gallery.folder)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(
        caches, "_written", lambda p, c: refuse() if p.parent == gallery.folder else write(p, c)
    )
    assert answers_of(gallery.folder) == right
    assert len(gallery)
    assert files_of(gallery.folder) == before  # no files of a journal either


def _nearest_in_a_child(queries):
    return _shared.nearest(queries, k=1)[1][:, 0].tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_processes_share_an_open_gallery(indexed, monkeypatch):
    gallery = Gallery.open(indexed)
    monkeypatch.setitem(globals(), "_shared", gallery)
    vectors = np.random.default_rng(0).normal(size=(300, 16))
    expected = _nearest_in_a_child(vectors)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert pool.map(_nearest_in_a_child, [vectors] * 4) == [expected] * 4
        added = gallery.add_vectors(QUERIES[:1], "after the fork").tolist()
        assert pool.map(_nearest_in_a_child, [QUERIES[:1]] * 4) == [added] * 4


_shared = None


def test_two_upgrades_at_once_keep_every_image(gallery, monkeypatch):
    items, lacking = gallery.items(), upgrading.Upgrade._lacking

    def overtaken(upgrade, view):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            other = Gallery.open(gallery.folder)
            pool.submit(other.upgrade, MODEL, embed_again=True, force=True).result()
        return lacking(upgrade, view)

    monkeypatch.setattr(upgrading.Upgrade, "_lacking", overtaken)
    with pytest.MonkeyPatch.context() as patch:  # the first one's reader holds the second one up
        patch.setattr("nearkin.galleries.local.backend.SECONDS_FOR_READERS", 0)
        CHANGES["upgrade"](gallery)
    assert gallery.items() == items
    (vector,) = nearkin.load(SIMILAR_MODEL).embed([PHOTOS[0][0]])
    assert gallery.nearest(vector, k=1)[0] == pytest.approx(1, abs=1e-5)
    assert gallery.check()["damage"] == []


def test_uploads_take_flat_memory_and_removing_one_rewrites_no_other(gallery, monkeypatch):
    uploads = [noise(seed, side=300) for seed in range(60)]
    monkeypatch.setattr("nearkin.galleries.enrolling.default_workers", lambda: 0)
    gallery.calibrate(details="off")  # trying them takes memory of its own
    tracemalloc.start()
    ids = gallery.add([bytearray(upload) for upload in uploads], "uploads")["ids"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * sum(map(len, uploads))  # of which the list itself is 1
    before = np.fromfile(gallery.folder / DATABASE, np.uint8)
    gallery.remove(ids=ids[30])
    after = np.fromfile(gallery.folder / DATABASE, np.uint8)
    assert (before != after[: len(before)]).sum() < 2 * len(uploads[30])
    left = after.tobytes()
    assert not any(uploads[30][start : start + 32] in left for start in range(99, 270_000, 9000))


def test_room_is_given_back_once_half_is_waste(gallery, monkeypatch):
    monkeypatch.setattr(packing, "_LEAST_WASTE", 0)
    images, size = stored_images(gallery.folder), (gallery.folder / DATABASE).stat().st_size
    gallery.add([noise(seed, side=300) for seed in range(8)], "large")
    gallery.remove("large")
    assert (gallery.folder / DATABASE).stat().st_size < 1.1 * size
    assert stored_images(gallery.folder) == images


def test_renaming_makes_no_files(gallery):
    before = files_of(gallery.folder).keys()
    for turn in range(20):
        gallery.relabel(f"name {turn - 1}" if turn else "Dot", f"name {turn}")
    assert files_of(gallery.folder).keys() == before


@pytest.fixture
def photos(tmp_path):
    return shutil.copytree(STORED / "images", tmp_path / "photos")


@pytest.mark.parametrize("embed_again", [False, True])
def test_the_new_place_of_moved_photos_is_remembered(embed_again, photos, tmp_path, messages):
    def origins(view):
        originals = Originals.of(view, view.ids())
        originals.open(0)
        return {originals.best(place)[1] for place in range(len(originals))}

    gallery = Gallery.create(tmp_path / "gallery", MODEL)
    gallery.add(photos)
    moved = photos.rename(tmp_path / "moved")
    assert gallery._backend.read(origins) == {"thumbnail"}
    assert "Thumbnails stand in" in messages[-1]
    with pytest.raises(InputError, match=r"was enrolled from .*photos.*give --id 0"):
        gallery.remove(paths=moved / "beetle-0000/00.jpg")
    gallery.upgrade(MODEL, images=moved, embed_again=embed_again)
    assert gallery._backend.read(origins) == {"file"}
    assert gallery.remove(paths=moved / "beetle-0000/00.jpg") == 1


def test_an_overwritten_photo_is_added_and_the_earlier_one_named(photos, tmp_path, messages):
    gallery = Gallery.create(tmp_path / "gallery", MODEL)
    gallery.add(photos)
    (photo := photos / "beetle-0000/01.jpg").write_bytes(noise(0))
    done = gallery.add([photo], "beetle-0000")
    assert (done["added"], len(gallery)) == (1, 19)
    assert done["overwritten"] == [{"id": 1, "path": "beetle-0000/01.jpg"}]
    assert any("beetle-0000/01.jpg (id 1)" in message for message in messages)


def test_a_removed_identity_leaves_the_lists_and_the_strangers(photos, tmp_path):
    gallery = Gallery.create(tmp_path / "gallery", MODEL)
    secret = (photos / "beetle-0005").rename(tmp_path / "Secret")
    gallery.add(photos)
    gallery.calibrate([*sorted(secret.iterdir())[:2], noise(1)])
    gallery.add(secret, "first name")
    gallery.relabel("first name", "Secret")
    thumbnails = [gallery.thumbnail(item["id"]) for item in gallery.items("Secret")]
    shutil.rmtree(secret)
    (photos / "beetle-0000/00.jpg").unlink()
    with pytest.raises(InputError, match="4 enrolled images cannot be embedded again"):
        gallery.upgrade(SIMILAR_MODEL, embed_again=True, force=True)
    gallery.remove("Secret")
    left = b"".join(files_of(gallery.folder).values())
    assert not any(trace in left for trace in [b"Secret", b"first name", *thumbnails])
    assert "beetle-0000/00.jpg" in (gallery.folder / "missing.csv").read_text()
    assert gallery.info()["threshold_basis"] == "strangers"


def test_spellings_of_one_text_are_one(photos, tmp_path):
    gallery = Gallery.create(tmp_path / "gallery", MODEL)
    (photos / "beetle-0000").rename(photos / "Bella ")
    gallery.add(photos)
    gallery.add([noise(0)], "Bella ")
    assert {label: n for label, n in gallery.labels().items() if "Bella" in label} == {"Bella": 4}
    (tmp_path / "new.png").write_bytes(noise(1))
    (tmp_path / "new.csv").write_text("path,label,région\nnew.png,Zoé,Réunion\n", "utf-8")
    gallery.add(tmp_path / "new.csv")
    for where in ({"label": "Zoe\u0301"}, {"re\u0301gion": "Re\u0301union "}):
        assert gallery.nearest(QUERIES[0], k=2, where=where)[1].tolist() == [[19, -1]]


def test_an_export_is_an_embed_folder_with_ids(gallery, tmp_path, capsys):
    out = tmp_path / "exported"
    gallery.add([PHOTOS[5][1]], "from another root")
    gallery.add_vectors(QUERIES[0], "a vector")
    for _ in range(2):
        assert main(["gallery", "export", str(gallery.folder), "--out", str(out), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["exported"] == len(gallery)
    ids = [item["id"] for item in gallery.items()]
    assert gallery.nearest(np.load(out / "embeddings.npy"), k=1)[1][:, 0].tolist() == ids
    assert (out / "gallery.csv").read_text().splitlines()[:3] == [
        "gallery_id,farm",
        "0,north",
        "2,north",
    ]
    again = Gallery.create(tmp_path / "again", MODEL)
    again.add(out)
    assert again.labels() == gallery.labels()
    assert again.thumbnail(0) == gallery.thumbnail(0)
