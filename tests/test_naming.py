"""The decision that names a photo: its promise, its confidence, and what must not sway it."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from test_matching import pattern

from nearkin import Gallery, InputError
from nearkin.cli import main
from nearkin.data.catalog import Catalog, Record
from nearkin.embedding.folder import write_embed_folder
from nearkin.galleries.deciding import upkeep, weighing
from nearkin.galleries.deciding.rules import Cues
from nearkin.galleries.deciding.tails import among_more, merit_reached_by, share_reaching, table_of
from nearkin.galleries.deciding.weights import Terms, fit_rule
from oracles import unit

ANIMALS, VIEWS = 12, [(0, 0), (7, 2), (2, 8), (9, 9), (5, 5)]  # the last view is the query


class World:
    """Identities as directions, whose photos scatter around them."""

    def __init__(self, dim, noise=0.25):
        self.random = np.random.default_rng(0)
        self.centers = self.random.standard_normal((1000, dim))
        self.noise = noise

    def photos(self, identities, each=1):
        labels = np.repeat(identities, each)
        centers = self.centers[labels]
        return centers + self.noise * self.random.standard_normal(centers.shape), labels


@pytest.fixture
def empty(exported, tmp_path):
    return Gallery.create(tmp_path / "herd", exported)


@pytest.fixture
def world(empty):
    return World(empty.info()["dim"])


@pytest.fixture
def filled(empty, world):
    empty.add_vectors(*world.photos(range(40), 8))
    return empty


def share_named(answers):
    return np.mean([answer["label"] is not None for answer in answers])


def embed_folder_of(gallery, vectors, labels):
    folder, info = gallery.folder.with_name("vectors"), gallery.info()
    records = [Record(f"{row}.jpg", f"stranger {label}") for row, label in enumerate(labels)]
    units = unit(vectors).astype(np.float32)
    catalog = Catalog.of_files(folder.parent, records)
    write_embed_folder(folder, catalog, [units], info["dim"], info["space_id"])
    return folder


def suspects_of(report):
    return {(each["id"], each["label"], each["likelier_label"]) for each in report["suspects"]}


def test_few_strangers_foretell_the_rate_where_a_quantile_does_not():
    random = np.random.default_rng(0)
    strangers = np.repeat(np.arange(15), 30)
    foretold, plain = [], []
    for _ in range(100):
        merits = random.normal(size=15)[strangers] + 0.3 * random.normal(size=len(strangers))
        bars = (
            merit_reached_by(table_of(merits, merits, strangers), 0.01),
            np.quantile(merits, 0.99),
        )
        for shares, bar in zip((foretold, plain), bars, strict=True):
            shares.append(stats.norm.sf(bar, scale=np.hypot(1, 0.3)))
    assert 0.001 < np.mean(foretold) < 0.01
    assert np.mean(plain) > 0.025


def test_many_strangers_give_their_own_quantiles():
    merits = np.random.default_rng(0).gumbel(size=20_000)
    table = table_of(merits, merits, np.arange(len(merits)))
    for share in (0.4, 0.05, 0.01, 1e-3):
        bar = merit_reached_by(table, share)
        assert stats.gumbel_r.sf(bar) == pytest.approx(share, rel=0.35)
        assert share_reaching(table, bar) == pytest.approx(share)
    tenfold = merit_reached_by(among_more(table, 10), 0.01)
    assert 1 - stats.gumbel_r.cdf(tenfold) ** 10 == pytest.approx(0.01, rel=0.35)


def cues_of(random, score, evidence):
    """500 photos among 8 identities. The first has about this score and evidence."""
    scores = np.tanh(0.3 + 0.15 * random.normal(size=(500, 8)) + np.eye(8)[0] * score)
    return Cues(scores, abs(0.6 * random.normal(size=(500, 8)) + np.eye(8)[0] * evidence))


def test_the_weights_follow_what_tells_strangers_apart():
    random = np.random.default_rng(0)
    strangers = cues_of(random, 0, 0)
    by_score, by_details = (
        fit_rule(cues_of(random, *leads), strangers, Terms(details=True, rivals=False))
        for leads in ((0.6, 0), (0, 3))
    )
    assert by_score.details < 0.1 < 1 < by_details.details
    assert (by_score.runner_up, by_score.crowd) == (0, 0)


def test_a_twin_that_shares_no_details_is_doubted():
    random = np.random.default_rng(0)
    known, twins = cues_of(random, 0.5, 2), cues_of(random, 1.5, 0)
    rule = fit_rule(known, cues_of(random, 0, 0), Terms(details=True, rivals=True))
    for its_rule, is_doubted in ((rule, True), (replace(rule, ceiling=None), False)):
        of_twins, of_known = (np.median(its_rule.judge(each)[1]) for each in (twins, known))
        assert (of_twins < of_known) == is_doubted


def test_a_few_given_strangers_name_about_as_many(filled, world):
    known = world.photos(range(40), 5)[0]
    before = share_named(filled.identify_vectors(known))
    strangers = world.photos(range(500, 504), 10)
    filled.calibrate(embed_folder_of(filled, *strangers))
    assert filled.info()["threshold_basis"] == "strangers"
    assert share_named(filled.identify_vectors(known)) > before - 0.05
    assert share_named(filled.identify_vectors(strangers[0])) == 0


def test_confidence_is_the_share_of_strangers_with_weaker_evidence(filled, world):
    answers = filled.identify_vectors(world.photos(range(100, 700))[0])
    confidences = np.array([answer["confidence"] for answer in answers])
    assert 0.3 < np.mean(confidences > 0.5) < 0.65
    assert np.mean(confidences > 0.9) < 0.13
    assert share_named(answers) <= 0.015
    vectors, labels = world.photos(range(40), 2)
    known = filled.identify_vectors(vectors)
    assert np.mean([a["label"] == str(label) for a, label in zip(known, labels, strict=True)]) > 0.8
    assert all((a["label"] is not None) == (a["confidence"] >= 0.99) for a in answers + known)


def test_a_filter_neither_raises_a_confidence_nor_names_those_it_leaves_out(filled, world):
    vectors, _ = world.photos([*range(100, 300), *range(3, 40)])
    whole = filled.identify_vectors(vectors)
    for labels in (["0"], ["0", "1", "2"]):
        part = filled.identify_vectors(vectors, where={"label": labels})
        assert all(a["candidates"][0]["label"] in labels for a in part)
        assert all(
            a["confidence"] <= b["confidence"] + 1e-5 for a, b in zip(part, whole, strict=True)
        )
        assert share_named(part) <= 0.015


def test_a_sighting_names_what_its_photos_do_not_but_copies_add_nothing(empty, world):
    world.noise = 0.7
    empty.add_vectors(*world.photos(range(60), 10))
    sightings = [world.photos([identity], 5)[0] for identity in (*range(60), *range(100, 200))]
    together = [empty.identify_vectors(each, together=True) for each in sightings]
    assert all(len({answer["label"] for answer in each}) == 1 for each in together)
    alone = empty.identify_vectors(np.concatenate(sightings[:60]))
    assert share_named([each[0] for each in together[:60]]) > share_named(alone) + 0.2
    assert share_named([each[0] for each in together[60:]]) <= 0.03
    copies = empty.identify_vectors(sightings[0][[0] * 5], together=True)
    assert copies[0]["confidence"] == pytest.approx(alone[0]["confidence"], abs=1e-4)


def test_a_given_threshold_goes_by_the_score_alone(filled, world):
    answers = filled.identify_vectors(world.photos(range(100, 200))[0], threshold=0.55)
    assert 0 < share_named(answers) < 1
    assert all((answer["label"] is not None) == (answer["score"] >= 0.55) for answer in answers)


def test_a_copy_under_another_label_is_named_and_moves_nothing(empty, world):
    vectors, labels = world.photos(range(20), 5)
    empty.add_vectors(vectors, labels)
    before = empty.info()["threshold"]
    (copy,) = empty.add_vectors(vectors[:1] + 0.01, "7")
    assert suspects_of(empty.check()) == {(copy, "7", "0")}
    assert empty.calibrate()["threshold"] == pytest.approx(before, abs=0.01)
    empty.remove(ids=[copy])
    assert empty.info()["threshold"] == before
    assert empty.check()["suspects"] == []


def test_wrong_labels_are_left_out_of_the_fit(filled, world):
    before = filled.info()["threshold"]
    vectors, labels = world.photos(range(20))
    ids = filled.add_vectors(vectors, labels + 20)  # enough to calibrate again
    assert filled.info()["threshold"] == pytest.approx(before, abs=0.02)
    expected = {(id, str(label + 20), str(label)) for id, label in zip(ids, labels, strict=True)}
    found = suspects_of(filled.check())
    assert found <= expected
    assert len(found) >= 18


def test_true_look_alikes_stay_in_the_fit(filled, world):
    before = filled.info()["threshold"]
    world.centers[40:44] = world.centers[:4] + 0.1 * world.centers[40:44]
    filled.add_vectors(*world.photos(range(40, 44), 8))
    assert filled.check()["suspects"] == []
    assert filled.info()["threshold"] > before + 0.03


def test_a_stranger_who_is_enrolled_no_longer_counts_as_one(herd, beetles):
    files = sorted(beetles.glob("*/*.jpg"))[:120]
    before = herd.calibrate(files, false_accept_rate=0.05)["threshold"]
    herd.add(files[:3], labels="new")
    assert herd.calibrate()["threshold"] == pytest.approx(before, abs=0.05)
    listed = [each for each in herd.check()["suspects"] if each["id"] < 0]
    assert {each["path"] for each in listed} >= set(map(str, files[:3]))


def test_a_stranger_saved_again_is_a_copy_and_a_look_alike_is_not(herd, beetles, tmp_path):
    files = sorted(beetles.glob("*/*.jpg"))
    Image.open(files[0]).save(copy := tmp_path / "copy.jpg", quality=98)
    herd.add([copy, *files[1:6]], labels="new")
    herd.calibrate([files[0], *files[6:]])
    listed = [each["path"] for each in herd.check()["suspects"] if each["id"] < 0]
    assert listed == [str(files[0])]


def test_the_lowest_rates_still_name_an_enrolled_photo(empty, world):
    vectors, labels = world.photos(range(10), 3)
    empty.add_vectors(vectors, labels)
    assert "cannot support" in empty.calibrate(false_accept_rate=1e-17)["warning"]
    assert empty.identify_vectors(vectors[:1])[0]["label"] == "0"
    assert share_named(empty.identify_vectors(world.photos(range(100, 200))[0])) == 0


def write_table(path, identities, views):
    rows = [(f"{i}-{n}.png", f"animal{i}", f"day{n}") for i in identities for n in views]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    return path


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    """Identities that differ only in fine patterns, which the model cannot see."""
    folder = tmp_path_factory.mktemp("patterns")
    for identity in range(2 * ANIMALS):
        for number, (x, y) in enumerate(VIEWS):
            view = pattern(identity, (60, 60)).crop((x, y, x + 50, y + 50))
            view.save(folder / f"{identity}-{number}.png")
    write_table(folder / "gallery.csv", range(ANIMALS), range(4))
    write_table(folder / "known.csv", range(ANIMALS), [4])
    write_table(folder / "strangers.csv", range(ANIMALS, 2 * ANIMALS), [4])
    return folder


@pytest.fixture(scope="module")
def _patterned(exported, patterns, tmp_path_factory):
    """Its photos are gone, so that only what it keeps can serve."""
    folder = tmp_path_factory.mktemp("patterned")
    shutil.copytree(patterns, folder / "photos")
    gallery = Gallery.create(folder / "herd", exported)
    gallery.add(folder / "photos/gallery.csv")
    shutil.rmtree(folder / "photos")
    return gallery


@pytest.fixture
def patterned(_patterned, tmp_path):
    _patterned.copy(tmp_path / "patterned")
    return Gallery.open(tmp_path / "patterned")


def named_right(gallery, patterns):
    answers = gallery.identify(patterns / "known.csv")
    return np.mean([answer["label"] == f"animal{i}" for i, answer in enumerate(answers)])


def test_details_that_help_count_without_a_flag_and_can_be_turned_off(patterned, patterns, capsys):
    info = patterned.info()
    assert (info["details"], info["details_count"]) == ("auto", True)
    assert "Details count: a trial named" in info["description"]
    low, high = info["named_right_interval"]
    assert 0.7 < low <= named_right(patterned, patterns) <= high
    assert share_named(patterned.identify(patterns / "strangers.csv")) == 0

    assert main(["gallery", "calibrate", str(patterned.folder), "--details", "off", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["details_count"] is False
    assert named_right(patterned, patterns) < 0.3
    assert patterned.calibrate(false_accept_rate=0.02)["details"] == "off"
    with pytest.raises(InputError, match="details"):
        patterned.calibrate(details="maybe")


def test_details_follow_changes_that_another_process_makes(patterned, patterns, messages):
    assert named_right(patterned, patterns) == 1
    other = Gallery.open(patterned.folder)
    other.remove("animal0")
    other.add([patterns / f"20-{number}.png" for number in range(4)], labels="late")
    answers = patterned.identify([patterns / f"{identity}-4.png" for identity in (0, 1, 20)])
    assert [answer["label"] for answer in answers] == [None, "animal1", "late"]
    assert answers[2]["candidates"][0]["points"]
    assert not any("Thumbnails stand in" in message for message in messages)


def test_an_identity_that_came_as_vectors_is_named_without_details(patterned, world):
    patterned.add_vectors(*world.photos([0], 3))
    assert patterned.identify_vectors(world.photos([0])[0])[0]["candidates"][0]["label"] == "0"
    assert patterned.calibrate()["details_count"]


def test_details_that_do_not_help_are_not_kept(empty, patterns):
    files = sorted(patterns.glob("*-0.png"))
    empty.add(files, labels=[number % 12 for number in range(len(files))])
    info = empty.info()
    assert not info["details_count"]
    assert "Details do not count: a trial named" in info["description"]
    assert "add a `group` column" in info["description"]
    assert "evidence" not in empty.identify(patterns / "0-1.png")[0]["candidates"][0]


def test_details_do_not_count_where_siblings_share_their_print(empty, patterns, tmp_path):
    for identity in range(ANIMALS):
        for number in range(4):
            view = Image.open(patterns / f"{identity}-{number}.png")
            if identity < 4:
                view.paste(Image.open(patterns / f"0-{number}.png").crop((0, 0, 30, 50)))
            view.save(tmp_path / f"{identity}-{number}.png")
    empty.add(write_table(tmp_path / "packets.csv", range(ANIMALS), range(4)))
    assert "do not count: some identities share many" in empty.info()["description"]


@pytest.mark.slow
def test_a_large_gallery_matches_a_shortlist_only_if_asked(patterned, patterns, monkeypatch):
    monkeypatch.setattr(upkeep, "MOST_INDEXED", 20)
    assert patterned.calibrate(details="on")["details_count"]
    assert named_right(patterned, patterns) > 0.6
    assert "--details on" in patterned.calibrate(details="auto")["description"]


def test_a_part_of_a_large_gallery_shows_whether_details_help(empty, patterns, monkeypatch):
    monkeypatch.setattr(upkeep, "MOST_MEASURED", 40)  # ten of the twelve animals
    empty.add(patterns / "gallery.csv")
    assert named_right(empty, patterns) == 1


def test_details_are_tried_again_when_other_days_give_more_to_try(empty, patterns, monkeypatch):
    trials = []

    def no_help(trial):
        trials.append(trial)
        return weighing.Finding(False, "they did not help", is_measured=True)

    def enrol(identities, views, day):
        rows = (f"{patterns}/{i}-{n}.png,animal{i},{day}\n" for i in identities for n in views)
        (table := empty.folder.with_suffix(".csv")).write_text(f"path,label,group\n{''.join(rows)}")
        empty.add(table)
        return len(trials)

    monkeypatch.setattr(weighing, "finding_of", no_help)
    assert enrol(range(16), range(3), "monday") == 0
    assert enrol(range(5), [3], "tuesday") == 1
    assert enrol(range(5, 9), [3], "tuesday") == 1
    assert enrol(range(9, 16), [3], "tuesday") == 2


def test_several_data_are_one_sighting_and_answers_say_their_box(patterned, patterns, tmp_path):
    for name, view in (("a", "3-4"), ("b", "15-4")):
        (tmp_path / f"{name}.csv").write_text(f'path,box\n{patterns}/{view}.png,"[1, 2, 48, 47]"')
    tables = [tmp_path / "a.csv", tmp_path / "b.csv"]
    assert [answer["label"] for answer in patterned.identify(tables)] == ["animal3", None]
    first, second = patterned.identify(tables, together=True)
    assert (first["label"], first["confidence"]) == (second["label"], second["confidence"])
    assert (first["box"], first["record"]) == ([1, 2, 48, 47], None)


def test_adding_says_which_photo_is_a_copy(patterned, patterns, tmp_path, capsys):
    Image.open(patterns / "2-0.png").save(copy := tmp_path / "copy.jpg", quality=98)
    assert main(["gallery", "add", str(patterned.folder), str(copy), "--label", "animal5"]) == 0
    assert (
        f"{copy} (id 48) is enrolled as animal5, and looks like animal2" in capsys.readouterr().out
    )
