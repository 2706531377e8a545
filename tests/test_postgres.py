"""A gallery in PostgreSQL, as users meet it. test_gallery_backend.py holds the seam's contract."""

import gzip
import json
import multiprocessing
import os
import pickle
import secrets
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
import pytest

import nearkin
from helpers import serving
from nearkin import Gallery, InputError
from nearkin.addresses import without_passwords
from nearkin.cli import main
from nearkin.galleries.postgres import searching
from nearkin.galleries.postgres.address import Address
from postgres_nodes import PASSWORD, url_of
from stored_galleries import MODEL, PHOTOS, QUERIES, SIMILAR_MODEL, STORED, noise

OTHER_MODEL = STORED.parent / "version-3/compressed/model.onnx"
IMAGES, UNSEEN = STORED / "images", [own[2] for own in PHOTOS]
FIXTURE = STORED.parent / "postgres-1"


@pytest.fixture
def run(capsys):
    """Gives what a command prints as JSON, or its message. None may show the password."""

    def run_command(*arguments, status=0):
        try:
            ended = main([*map(str, arguments), "--json"])
        except SystemExit as ending:
            ended = ending.code
        out, errors = capsys.readouterr()
        assert ended == status, errors
        assert PASSWORD not in out + errors
        return errors if status else json.loads(out)

    return run_command


def used_gallery(place):
    """With something in each of its tables."""
    gallery = Gallery.create(place, OTHER_MODEL)
    gallery.calibrate(details="on")
    files = [file for own in PHOTOS for file in own[:2]]
    gallery.add([file.read_bytes() for file in files], [file.parent.name for file in files])
    gallery.add([noise(1), noise(2), noise(3)], ["gone", "binned", "Zoë'); --"])
    gallery.remove("gone")
    gallery.calibrate([noise(4), noise(5)])
    gallery.upgrade(MODEL, force=True)
    gallery.describe({files[0].parent.name: {"price": 2.5, "stores": ["north", "south"]}})
    gallery.bin("binned")
    gallery.relabel(files[-1].parent.name, "renamed")
    return gallery


def all_of(gallery):
    return {
        "info": gallery.info(),
        "items": gallery.items(),
        "records": gallery.records(),
        "binned": gallery.binned(),
        "thumbnails": [gallery.thumbnail(item["id"]) for item in gallery.items()],
        "nearest": gallery.nearest(QUERIES, 5)[1].tolist(),
        "answers": gallery.identify(UNSEEN),
        "north": gallery.identify(UNSEEN, where={"stores": "north"}),
    }


def test_a_copy_there_and_back_has_the_same_ids_records_and_answers(postgres_url, tmp_path, run):
    first = all_of(used_gallery(tmp_path / "first"))
    assert first["info"]["details_count"]
    assert first["north"][0]["candidates"][0]["label"] == PHOTOS[0][0].parent.name
    places = [tmp_path / "first", postgres_url, f"{postgres_url}-2", tmp_path / "back"]
    left_behind = []
    for source, target in pairwise(places):
        left_behind.append(run("gallery", "copy", source, target)["left_behind"])
        assert all_of(Gallery.open(target)) == first
        assert run("gallery", "check", target)["damage"] == []
    assert left_behind[0] == ["the history, and so undo", "the previous model"]
    added = [Gallery.open(place).add([noise(6)], "new")["ids"] for place in places]
    assert added == added[:1] * 4
    assert "is a gallery already" in run("gallery", "copy", places[0], postgres_url, status=2)


def test_a_gallery_of_version_1_is_copied_as_its_conversion_would_leave_it(postgres_url, tmp_path):
    old = Gallery.open(shutil.copytree(STORED / "used-gallery", tmp_path / "used") / "gallery")
    old.copy(postgres_url)
    old.reindex()
    copy = Gallery.open(postgres_url)
    assert copy.items() == old.items()
    assert copy.identify(UNSEEN) == old.identify(UNSEEN)


def test_what_schema_version_1_stored_still_opens(postgres, tmp_path):
    postgres.sql("CREATE DATABASE restored")
    postgres.sql("CREATE EXTENSION vector", database="restored")
    dump = gzip.decompress((FIXTURE / "gallery.sql.gz").read_bytes())
    postgres.run("psql", url_of(postgres, database="restored"), input=dump)
    gallery = Gallery.open(url_of(postgres, database="restored", gallery="stored"))
    expected = json.loads((FIXTURE / "expected.json").read_text("utf-8"))
    assert gallery.check()["damage"] == []
    assert gallery.items() == expected["items"]
    assert [line["kind"] for line in gallery.history()] == expected["history"]
    for where, scores in zip((None, {"stores": "north"}), expected["scores"], strict=True):
        found = [answer["score"] for answer in gallery.identify(UNSEEN, where=where)]
        assert found == pytest.approx(scores, abs=0.02)
    assert "renamed" in gallery.labels()
    gallery.undo()
    assert "renamed" not in gallery.labels()


def test_every_command_takes_a_url_and_gives_what_a_folder_does(postgres_url, tmp_path, run):
    def results(place, out):
        out.mkdir()
        label, table = PHOTOS[0][0].parent.name, out / "prices.csv"
        table.write_text(f"label,price\n{label},3\n")
        commands = [
            ("gallery", "add", place, IMAGES, "--model", SIMILAR_MODEL),
            ("gallery", "add", place, IMAGES, "--model", SIMILAR_MODEL),
            ("gallery", "describe", place, table),
            ("gallery", "relabel", place, label, "new name"),
            ("gallery", "undo", place),
            ("gallery", "remove", place, "--path", PHOTOS[1][0]),
            ("gallery", "calibrate", place, "--false-accept-rate", 0.05),
            ("gallery", "upgrade", place, OTHER_MODEL, "--force"),
            ("gallery", "reindex", place),
            ("gallery", "check", place),
            ("gallery", "export", place, "--out", out / "vectors"),
            ("gallery", "info", place),
            ("identify", place, *UNSEEN),
            ("search", OTHER_MODEL, place, UNSEEN[0], "--html", out / "found.html"),
            ("eval", OTHER_MODEL, IMAGES, "--gallery", place),
            ("inspect", place),
            ("audit", OTHER_MODEL, place, "--out", out / "audit"),
            ("embed", OTHER_MODEL, place, "--out", out / "embedded"),
        ]
        found = [without_own_names(run(*command)) for command in commands]
        for file in filter(Path.is_file, out.rglob("*")):
            assert PASSWORD.encode() not in file.read_bytes()
        return found, [line["kind"] for line in Gallery.open(place).history()]

    in_database = results(postgres_url, tmp_path / "a")
    assert in_database == results(tmp_path / "folder", tmp_path / "b")
    assert not list(Path.cwd().glob("postgres*:"))


def test_filters_follow_an_upgrade_and_its_undoing(place, tmp_path):
    files = [file for own in PHOTOS[:3] for file in own[:2]]
    rows = [f"{file},{'aabbcc'[n]},{('north', 'south')[n % 2]}\n" for n, file in enumerate(files)]
    (table := tmp_path / "herd.csv").write_text("path,label,farm\n" + "".join(rows))
    gallery = Gallery.create(place, MODEL)
    gallery.calibrate(details="off")
    gallery.add(table)
    gallery.describe({"c": {"farm": ["east", "north"]}})
    gallery.upgrade(OTHER_MODEL, force=True)

    def passing(**where):
        query = np.ones(gallery.info()["dim"])
        return sorted(set(gallery.nearest(query, 9, where=where)[1][0].tolist()) - {-1})

    gallery.move([1], "b")
    assert (passing(label="b"), passing(label="b", farm="south")) == ([1, 2, 3], [1, 3])
    for _ in ("move", "upgrade"):
        assert (passing(farm="north"), passing(farm="south")) == ([0, 2, 4, 5], [1, 3])
        assert gallery.add(table)["already_enrolled"] == 6
        gallery.undo()
    assert gallery.info()["space_id"] == nearkin.load(MODEL).space_id
    assert (passing(label="b"), passing(farm="east")) == ([2, 3], [4, 5])


def without_own_names(result):
    own = ("model", "time", "data", "out", "report", "findings_file", "name")
    if isinstance(result, dict):
        return {key: without_own_names(value) for key, value in result.items() if key not in own}
    return list(map(without_own_names, result)) if isinstance(result, list) else result


@pytest.mark.slow
def test_a_gallery_passes_for_its_url_and_hides_its_password(postgres_url, tmp_path, monkeypatch):
    gallery = Gallery.create(postgres_url, MODEL)
    gallery.add(IMAGES)
    shown = [repr(vars(gallery)), repr(vars(gallery.place)), str(gallery.place), os.fspath(gallery)]
    assert PASSWORD not in "".join(shown)
    assert len(pickle.loads(pickle.dumps(gallery))) == len(gallery)
    assert nearkin.search(MODEL, gallery, UNSEEN[0]) == nearkin.search(
        MODEL, postgres_url, UNSEEN[0]
    )
    monkeypatch.setattr(sys, "argv", ["nearkin", "train", postgres_url])
    for number, data in enumerate((gallery, postgres_url)):
        tiny = {"backbone": "test_resnet", "weights": "none", "size": 32, "holdout": 0}
        nearkin.train(data, tmp_path / f"run-{number}", steps=1, **tiny)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        assert PASSWORD.encode() not in file.read_bytes(), file


def test_servers_and_writers_see_each_others_changes(postgres_url):
    gallery = Gallery.create(postgres_url, MODEL)
    with serving(postgres_url) as address, httpx.Client(base_url=address, timeout=60) as client:
        gallery.add([noise(1)], "first")
        assert client.post("items", files={"image": noise(2)}, data={"label": "second"}).is_success
        assert gallery.labels() == {"first": 1, "second": 1}
        gallery.upgrade(OTHER_MODEL, force=True)
        best = client.post("identify", files={"image": noise(1)}).json()["candidates"][0]
    assert (best["label"], best["score"]) == ("first", pytest.approx(1, abs=1e-4))


def test_closing_leaves_no_copy_of_the_model_on_this_machine(postgres_url):
    backend = Gallery.create(postgres_url, MODEL).place.open()
    for _ in ("first", "again"):
        file = backend.read(lambda view: view.model_file())
        assert file.read_bytes()
        backend.close()
        assert not file.parent.exists()


def add_some(gallery, name):
    return [int(gallery.add_vectors(QUERIES[turn], [name])[0]) for turn in range(6)]


@pytest.mark.skipif(sys.platform != "linux", reason="It forks")
def test_ids_count_up_across_threads_and_forked_processes(postgres_url):
    gallery = Gallery.create(postgres_url, MODEL)
    assert len(gallery) == 0  # which leaves a connection open
    child = multiprocessing.get_context("fork").Process(target=add_some, args=(gallery, "child"))
    child.start()
    with ThreadPoolExecutor() as pool:
        ids = list(pool.map(add_some, [gallery, gallery, Gallery.open(postgres_url)], "abc"))
    child.join()
    assert [[item["id"] for item in gallery.items(name)] for name in "abc"] == ids
    assert [item["id"] for item in gallery.items()] == list(range(24))


@pytest.mark.slow
def test_the_index_comes_by_itself_and_keeps_cosines_exact(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr(searching, "MOST_EXACT", 1000)
    random, schema = np.random.default_rng(0), Address.parse(postgres_url).schema
    points = random.normal(size=(100, 16))[np.arange(5050) % 100]
    points += 0.3 * random.normal(size=points.shape)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    vectors, queries, labels = points[:5000], points[5000:], np.arange(5000) % 100
    gallery = Gallery.create(postgres_url, MODEL)

    def indexes():
        listed = "SELECT indexname FROM pg_indexes WHERE schemaname = %s AND indexdef ~ 'ivfflat'"
        return [name for (name,) in postgres.sql(listed, schema)]

    def check(allowed, where=None):
        cosines = np.where(allowed, queries @ vectors.T, -np.inf)
        scores, ids = gallery.nearest(queries, 10, where=where)
        assert scores == pytest.approx(np.take_along_axis(cosines, ids, 1), abs=1e-6)
        assert np.mean(list(map(np.isin, np.argsort(-cosines)[:, :10], ids))) >= 0.9  # it is random

    gallery.add_vectors(vectors[:2000], labels[:2000])
    (first,) = indexes()
    gallery.add_vectors(vectors[2000:], labels[2000:])
    (second,) = indexes()
    assert second != first
    with monkeypatch.context() as patch:
        patch.delattr(searching.Space, "_scan")
        patch.delattr(searching.Space, "compare")
        check(labels >= 0)
    for kept in (1, 60):
        check(labels < kept, {"label": range(kept)})
    gallery.bin(range(10))
    gallery.remove(range(10, 20))
    check(labels >= 20)

    postgres.sql(f'DROP INDEX "{schema}".{second}')
    check(labels >= 20)
    assert [each["is_harmless"] for each in gallery.check()["damage"]] == [True]
    gallery.reindex()
    assert (len(indexes()), gallery.check()["damage"]) == (1, [])


def test_a_new_model_has_its_index_when_it_begins_to_answer(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr(searching, "MOST_EXACT", 20)
    gallery = Gallery.create(postgres_url, MODEL)
    gallery.calibrate(details="off")
    gallery.add([noise(seed) for seed in range(30)], list(range(10)) * 3)
    listed = "SELECT count(*) FROM pg_indexes WHERE schemaname = %s AND indexdef ~ 'ivfflat'"
    seen = []

    def count(_):
        seen.append(postgres.sql(listed, Address.parse(postgres_url).schema)[0][0])

    for model in (OTHER_MODEL, MODEL):
        gallery.acting(only_if=count).upgrade(model, force=True)
        seen[-1:] = [f"{seen[-1]} at the switch"]
    count(None)
    assert [each for each in seen if isinstance(each, str)] == [
        "2 at the switch",
        "3 at the switch",
    ]
    assert seen[-1] == 2


def test_after_a_full_vacuum_the_tables_files_hold_nothing_that_was_removed(postgres):
    postgres.sql("CREATE DATABASE erased")
    gallery = Gallery.create(url_of(postgres, database="erased", gallery="g"), MODEL)
    gallery.add([noise(n) for n in range(4)], ["kept", "kept", "Zacharias", "Zacharias"])
    traces = [b"Zacharias", noise(2)[500:532], gallery.thumbnail(2)[-40:]]
    ((number,),) = postgres.sql("SELECT oid FROM pg_database WHERE datname = 'erased'")

    def left_after(statement):
        postgres.sql(statement, database="erased")
        postgres.sql("CHECKPOINT")
        stored = b"".join(map(Path.read_bytes, (postgres.data / f"base/{number}").iterdir()))
        return [trace in stored for trace in traces]

    assert all(left_after("ANALYZE"))
    gallery.remove("Zacharias")
    assert not any(left_after("VACUUM FULL"))


@pytest.mark.parametrize("table", ["images", "vectors", "identities", "files", "history", "state"])
def test_lost_rows_are_found_and_not_copied(table, postgres, postgres_url, tmp_path, run):
    Gallery.create(postgres_url, MODEL).add_vectors(QUERIES, range(16))
    postgres.sql(f'DELETE FROM "{Address.parse(postgres_url).schema}".{table}')
    assert "is damaged" in Gallery.open(postgres_url).check()["damage"][0]["problem"]
    assert "is damaged" in run("gallery", "copy", postgres_url, tmp_path / "copy", status=2)


def test_any_name_is_a_gallery_of_its_own(postgres):
    names = ["Shop", "shop", "a%22%3B%20DROP%20TABLE%20x%3B%20--", "%C3%A9" * 40, "%C3%A9" * 41]
    for count, name in enumerate(names, 1):
        Gallery.create(url_of(postgres, gallery=name), MODEL).add_vectors(QUERIES[:count], "x")
    assert [len(Gallery.open(url_of(postgres, gallery=name))) for name in names] == [1, 2, 3, 4, 5]


def test_too_few_rights_and_a_missing_extension_name_their_mend(postgres, run):
    postgres.sql("CREATE DATABASE shop")
    postgres.sql(f"CREATE ROLE till LOGIN PASSWORD '{PASSWORD}'")
    owner = url_of(postgres, database="shop", gallery="g")
    till = url_of(postgres, database="shop", gallery="g", user="till")
    add = "gallery", "add", till, IMAGES, "--model", MODEL

    def administer(statement):
        postgres.sql(statement, database="shop")

    assert "CREATE EXTENSION" in run(*add, status=2)
    administer("CREATE SCHEMA elsewhere; CREATE EXTENSION vector SCHEMA elsewhere")
    administer("GRANT USAGE ON SCHEMA elsewhere TO till")
    assert "CREATE on the database" in run(*add, status=2)
    Gallery.create(owner, MODEL)
    assert "USAGE on the schema" in run("gallery", "info", till, status=2)
    administer("GRANT USAGE ON SCHEMA nearkin_g TO till")
    administer("GRANT SELECT ON ALL TABLES IN SCHEMA nearkin_g TO till")
    assert run("identify", till, UNSEEN[0])["results"][0]["label"] is None
    assert "too few rights" in run(*add, status=2)
    administer("GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA nearkin_g TO till")
    assert run(*add)["added"]
    assert Gallery.open(till).nearest(QUERIES[0], 1)[1] >= 0
    administer("CREATE SCHEMA nearkin_g2 AUTHORIZATION till")
    assert len(Gallery.create(f"{till}2", MODEL)) == 0


def test_a_newer_schema_is_refused_also_by_an_open_gallery(postgres, postgres_url, run):
    gallery = Gallery.create(postgres_url, MODEL)
    postgres.sql(f'UPDATE "{Address.parse(postgres_url).schema}".state SET format_version = 2')
    assert "Upgrade nearkin" in run("gallery", "info", postgres_url, status=2)
    with pytest.raises(InputError, match="Upgrade nearkin"):
        gallery.add_vectors(QUERIES, "x")


def test_a_wrong_url_names_its_fault_and_never_its_password(postgres, postgres_url, run):
    faults = {
        postgres_url: "is not a gallery",
        url_of(postgres): "names no gallery",
        url_of(postgres, gallery="g", database="absent"): "does not exist",
        url_of(
            postgres, gallery="g", password=f"{PASSWORD}@#?x"
        ): "Check the user and the password",
        url_of(postgres, gallery="g", password=f"a/{PASSWORD}"): "%2F",
        f"{postgres_url}&colour=red&password={PASSWORD}": "colour",
        f"{postgres_url}&password=a&{PASSWORD}": "%26",
        str(Path(postgres_url)): "not a Path",
        postgres_url.replace("postgresql", "mysql"): "not mysql://",
    }
    for url, fault in faults.items():
        assert fault in run("gallery", "info", url, status=2)
    run("gallery", "info", "known", postgres_url, status=2)
    run("identify", "known", postgres_url, status=2)
    run("embed", postgres_url, IMAGES, "--out", "nowhere", status=2)
    run("embed", MODEL, IMAGES, "--out", postgres_url, status=2)
    run(postgres_url, status=2)


@pytest.mark.parametrize("secret", ["plain", "a@b", "a:b", "a b", "a?b#c", "50%"])
def test_passwords_are_taken_out_of_urls_and_of_any_text(secret):
    url = f"postgres://me:{secret}@one:1,two:2/shop?sslmode=require&gallery=g"
    address = Address.parse(url)
    assert address.secrets == {"password": secret}
    assert address.server == "postgresql://me@one:1,two:2/shop?sslmode=require"
    assert without_passwords(f"No {url} here") == f"No {url.replace(secret, '***')} here"
    in_query = f"postgresql:///shop?password={secrets.token_hex()}&gallery=g"
    assert Address.parse(without_passwords(url)).secrets == {}
    assert without_passwords(in_query) == "postgresql:///shop?password=***&gallery=g"


def test_without_psycopg_the_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("nearkin.galleries.postgres.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match=r"\[postgres\]"):
        Gallery.open("postgresql:///shop?gallery=g")
