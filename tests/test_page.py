"""The server's page in a real browser. A `Gallery` in this process plays the second client."""

import re
import shutil
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import nearkin
from helpers import serving
from nearkin.data.synthetic import write_beetles
from small_detectors import rectangle_detector, scene

MARKUP = "<img src=x onerror=alert(1)> a/b?c&d"
TOKENS = {role: f"a-long-token-to-{role}" for role in ("ask", "enrol", "admin")}
DESKTOP, PHONE = 1280, 360

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
_beetles = count(200)


class Site(NamedTuple):
    address: str
    gallery: nearkin.Gallery


@contextmanager
def site_of(enrolled, folder, *flags):
    with serving(shutil.copytree(enrolled, folder / "herd"), *flags) as address:
        yield Site(address, nearkin.Gallery.open(folder / "herd"))


@pytest.fixture(scope="module")
def site(enrolled, tmp_path_factory):
    """Each test works on identities of its own."""
    with site_of(enrolled, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def guarded(enrolled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    rows = "".join(f"{role}-user,{role},{token}\n" for role, token in TOKENS.items())
    (folder / "tokens.csv").write_text(f"name,role,token\n{rows}")
    flags = (f"--tokens={folder / 'tokens.csv'}", "--match-details", "--keep-for-review")
    with site_of(enrolled, folder, *flags) as site:
        yield site


@pytest.fixture
def photos(tmp_path):
    """`photos(n)` are those of a beetle that no other test has."""

    def write(count):
        number = next(_beetles)
        write_beetles(tmp_path / str(number), range(number, number + 1), count, size=32)
        return sorted((tmp_path / str(number)).glob("*/*.jpg"))

    return write


@pytest.fixture
def visit(browser):
    """Opens a tab. In the end none may have overflowed, thrown, or asked another site."""
    tabs, faults = [], []

    def open_tab(site, view="identify", width=DESKTOP, token=None):
        page = browser.new_page(viewport={"width": width, "height": 800}, has_touch=width == PHONE)
        own = (site.address, "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.goto(f"{site.address}#{view}")
        if token:
            page.fill("#token", TOKENS[token])
            press(page, "Sign in")
        if token != "":
            expect(page.locator("#main")).to_be_visible()
        tabs.append((page, width))
        return page

    yield open_tab
    for page, width in tabs:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.close()
    assert not faults


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def drop(page, photo):
    page.set_input_files("#file", photo)
    card = page.locator(".photo").first
    expect(card.locator(".verdict").first).to_be_visible()
    return card


def type_name(scope, name):
    field = scope.get_by_role("combobox")
    field.fill(name)
    field.press("Enter")


def row_of(page, label):
    return page.locator(".identity", has=page.locator("summary").get_by_text(label, exact=True))


def opened(page, label):
    row = row_of(page, label)
    row.locator("summary").click()
    expect(row.locator(".tile").first).to_be_visible()
    return row


def said(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def complained(scope, text):
    expect(scope.get_by_role("alert").filter(has_text=text)).to_be_visible()


def test_three_photos_get_three_answers(visit, site, strays):
    page, labels = visit(site, width=PHONE), [f"beetle-010{n}" for n in range(3)]
    page.set_input_files("#file", [strays / label / "00.jpg" for label in labels])
    expect(page.locator(".verdict")).to_have_text(labels)
    expect(page.get_by_label("Take a photo")).to_have_attribute("capture", "environment")
    expect(page.get_by_text("Take a photo")).to_be_visible()
    press(page.locator(".photo").first, "Enlarge the photo of beetle-0100")
    expect(page.get_by_role("dialog").get_by_role("img")).to_be_visible()


@pytest.mark.parametrize("slow", ["labels?like=*", "items?"])
def test_a_slow_enrolment_keeps_its_own_photo(slow, visit, site, photos):
    page, (first, second), held = visit(site), photos(2), []
    name, pattern = f"{MARKUP} {slow}", re.compile(re.escape(slow).removesuffix(r"\*"))
    page.route(pattern, lambda route: held.append(route))
    with page.expect_request(pattern):
        type_name(drop(page, first), name)
    expect(page.locator(".answer")).to_have_attribute("aria-busy", "true")
    page.get_by_role("combobox").press("Enter")  # a second time
    drop(page, second)
    (request,) = held
    request.continue_()
    said(page, f"Enrolled {first.name} as “{name}”")
    assert [item["path"] for item in site.gallery.items(name)] == [first.name]


def test_confirming_again_moves_the_photo(visit, site, photos):
    page, (known, new) = visit(site), photos(2)
    site.gallery.add([known], "Right")
    card = drop(page, new)
    labels = card.locator(".candidate b").all_inner_texts()
    wrong, right = labels[1], labels[0]
    press(card, f"Confirm {wrong}")
    said(page, "Enrolled")
    press(drop(page, new), f"Confirm {right}")
    said(page, f"from “{wrong}” to “{right}”")
    assert site.gallery.identify(new)[0]["label"] == right
    page.keyboard.press("z")
    said(page, "Undone")
    assert site.gallery.identify(new)[0]["label"] == wrong


def test_a_removal_is_refused_after_a_merge_in_another_tab(visit, site, photos):
    site.gallery.add(photos(2), "Kept")
    site.gallery.add(photos(3), "Merged")
    first, second = visit(site, "identities"), visit(site, "identities", PHONE)
    press(opened(first, "Kept"), "Remove")
    expect(first.get_by_role("dialog")).to_contain_text("2 photos")

    press(opened(second, "Merged"), "Merge into…")
    type_name(second.get_by_role("dialog"), "kept")
    press(second.get_by_role("dialog"), "Merge")
    said(second, "Merged “Merged” into “Kept”")
    expect(row_of(second, "Merged")).to_have_count(0)

    press(first.get_by_role("dialog"), "Remove")
    complained(first, "now has 5 photos. Nothing was changed")
    assert site.gallery.labels()["Kept"] == 5

    expect(row_of(first, "Kept").locator(".tile")).to_have_count(5)
    press(row_of(first, "Kept"), "Remove")
    site.gallery.add(photos(1), "Unrelated")  # which must not stand in the way
    press(first.get_by_role("dialog"), "Remove")
    said(first, "in the bin, with 5 photos")
    assert "Kept" not in site.gallery.labels()


def test_the_bin_restores_and_erases(visit, site, photos):
    ids = list(site.gallery.add(photos(2), "Binned")["ids"])
    site.gallery.bin("Binned")
    page = visit(site, "history", PHONE)
    press(page, "Restore Binned")
    said(page, "Restored 2 photos")
    assert [item["id"] for item in site.gallery.items("Binned")] == ids
    expect(page.locator("#changes li").first).to_contain_text("Restored 2 images of Binned")
    press(page.locator("#changes"), "Undo")
    press(page, "Erase Binned")
    press(page.get_by_role("dialog"), "Erase")
    said(page, "Erased 2 photos")
    assert "Binned" not in {*site.gallery.labels(), *(i["label"] for i in site.gallery.binned())}


def test_undo_spares_what_another_client_did_since(visit, site, photos):
    page, (own, other) = visit(site), photos(2)
    type_name(drop(page, own), "Own")
    said(page, "Enrolled")
    site.gallery.add([other], "Theirs")
    press(page.get_by_role("status"), "Undo")
    complained(page, "has changed since")
    assert {"Own", "Theirs"} <= site.gallery.labels().keys()


def test_a_rename_never_merges(visit, site, photos):
    site.gallery.add(photos(1), "Renamed")
    page, held = visit(site, "identities"), []
    row = opened(page, "Renamed")

    def rename(name):
        expect(row).not_to_have_attribute("aria-busy", "true")
        press(row, "Rename")
        type_name(page.get_by_role("dialog"), name)

    page.route(re.compile("like="), lambda route: route.fulfill(status=502), times=1)
    rename("beetle-0100")
    complained(page, "could not answer")
    rename("beetle-0100")
    complained(page, "is taken")
    page.route(re.compile(r"labels\?$"), lambda route: held.append(route), times=1)
    with page.expect_request(re.compile(r"labels\?$")):
        rename("Sniped")
    site.gallery.add(photos(1), "Sniped")
    expect(row).to_have_attribute("aria-busy", "true")
    held[0].continue_()
    complained(page, "has just been taken")
    assert site.gallery.labels()["Renamed"] == 1


def test_a_candidate_that_was_renamed_is_not_created_again(visit, site, photos):
    (photo,) = photos(1)
    site.gallery.add([photo], "Before")
    Image.open(photo).save(copy := photo.with_name("copy.png"))
    card = drop(visit(site), copy)
    site.gallery.relabel("Before", "After")
    press(card, "Confirm Before")
    complained(card, "is now under “After”")
    assert "Before" not in site.gallery.labels()
    press(card, "Confirm After")
    expect(card.locator(".outcome")).to_contain_text("Enrolled")
    assert site.gallery.labels()["After"] == 2


def test_all_of_110_photos_are_reached_and_the_list_keeps_its_place(visit, site):
    vectors = np.random.default_rng(0).normal(size=(110, 16))
    ids = site.gallery.add_vectors(vectors, "zz many").tolist()
    page = visit(site, "identities", PHONE)
    other, row = opened(page, "beetle-0101"), opened(page, "zz many")
    expect(row.get_by_role("checkbox").first).to_have_accessible_name(f"Select photo {ids[-1]}")
    press(row, "Show older photos")
    expect(row.get_by_role("checkbox")).to_have_count(110)

    row.get_by_label(f"Select photo {ids[-1]}").check()
    press(row, "Move to…")
    type_name(page.get_by_role("dialog"), "zz moved")
    expect(row.locator("summary")).to_contain_text("109 photos")
    assert [item["id"] for item in site.gallery.items("zz moved")] == ids[-1:]

    rename = row.get_by_role("button", name="Rename").element_handle()
    rename.press("Enter")
    place = rename.bounding_box()
    type_name(page.get_by_role("dialog"), "a first name")
    said(page, "Renamed")
    expect(row_of(page, "a first name").get_by_role("button", name="Rename")).to_be_focused()
    expect(row_of(page, "a first name").get_by_role("checkbox")).to_have_count(109)
    expect(other.locator(".tile").first).to_be_visible()
    assert rename.bounding_box() == place


def test_names_are_found_whatever_their_case_accents_and_spaces(visit, site, photos):
    *known, new = photos(4)
    site.gallery.add(known, ["Zoë", "Daisy", "Dotty"])
    page = visit(site, "identities")
    for typed, found in (("zoe", ["Zoë"]), ("Daisy ", ["Daisy"]), ("nobody", [])):
        page.fill("#find", typed)
        expect(page.locator(".identity b")).to_have_text(found)
    expect(page.locator("#found")).to_have_text("No name contains “nobody”.")
    type_name(drop(page, new), "dotty")
    press(page.get_by_role("dialog"), "Add to “Dotty”")
    said(page, "Enrolled")
    assert site.gallery.labels()["Dotty"] == 2


def test_failures_are_explained_and_can_be_retried(visit, site, photos):
    page, (photo,) = visit(site), photos(1)
    Image.open(photo).save(tiff := photo.with_suffix(".tiff"))
    page.route("**/identify?", lambda route: route.abort(), times=1)
    page.set_input_files("#file", tiff)
    card = page.locator(".photo")
    complained(card, "The server cannot be reached")
    press(card, "Ask again")
    expect(card.locator(".figure canvas")).to_have_attribute("width", "32")
    type_name(card, "   ")
    complained(card, "Spaces alone are not a name")
    page.set_input_files("#file", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    complained(card.first, "Cannot read")


def test_a_record_is_edited_and_shown(visit, site, photos):
    (photo,) = photos(1)
    site.gallery.add([photo], "Priced")
    site.gallery.describe({"Priced": {"price": 2.5, "code": "007", "stores": ["north"]}})
    page = visit(site, "identities", PHONE)
    press(opened(page, "Priced"), "Edit record")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Value").first.fill("3")
    dialog.get_by_label("Value").last.fill("south")
    press(dialog, "Add a field")
    dialog.get_by_label("Field", exact=True).last.fill("note")
    dialog.get_by_label("Value").last.fill(MARKUP)
    press(dialog, "Save")
    said(page, "Saved")
    record = {"price": 3, "code": "007", "stores": ["south"], "note": MARKUP}
    assert site.gallery.records("Priced") == {"Priced": record}
    expect(drop(page, photo).locator("dd")).to_have_text(["3", "007", "south", MARKUP])


def test_a_bad_token_is_explained_and_a_role_sees_only_its_controls(visit, guarded, strays):
    page = visit(guarded, width=PHONE, token="")
    for token, cause in (("it’s-a-token", "holds “’”"), ("wrong", "does not accept")):  # noqa: RUF001
        page.fill("#token", token)
        press(page, "Sign in")
        complained(page, cause)
        page.reload()
    page.fill("#token", TOKENS["ask"])
    press(page, "Sign in")
    expect(page.get_by_role("link")).to_have_text(["Identify", "Identities"])
    card = drop(page, strays / "beetle-0103/00.jpg")
    expect(card.get_by_role("img", name="Matched details").first).to_be_visible()
    expect(card.get_by_role("button", name=re.compile("Confirm|Enrol"))).to_have_count(0)

    page = visit(guarded, "identities", token="enrol")
    expect(page.get_by_role("link")).to_have_text(["Identify", re.compile("Review"), "Identities"])
    row = opened(page, "beetle-0103")
    expect(row.get_by_role("button")).to_have_count(row.locator(".tile").count())


def test_a_review_takes_one_key_for_each_case(visit, guarded, photos, strays):
    gallery = guarded.gallery
    headers = {"Authorization": f"Bearer {TOKENS['ask']}"}
    with httpx.Client(base_url=guarded.address, headers=headers, trust_env=False) as client:
        for _ in range(12):
            client.post("/identify", files={"image": photos(1)[0].read_bytes()}, timeout=60)
    Image.open(strays / "beetle-0104/00.jpg").save(copy := photos(1)[0].with_name("copy.png"))
    (suspect,) = gallery.add([copy], "beetle-0107")["ids"]
    page = visit(guarded, "review", PHONE, "admin")

    def answer(key, outcome=""):
        page.keyboard.press(key)
        said(page, outcome)
        expect(page.locator("#case")).not_to_have_attribute("aria-busy", "true")

    for case in gallery.review.cases()["cases"]:
        expect(page.locator(".case")).to_be_visible()
        if case["ids"] == [suspect]:
            break
        answer("s")
    answer("m", "Moved")
    assert gallery.items(ids=[suspect])[0]["label"] == "beetle-0104"

    def reach_photos():
        while not page.locator(".case h2", has_text=re.compile("Who is|Is this")).count():
            answer("k", "Kept")

    reach_photos()
    waiting = gallery.review.cases()["photos"]
    answer("d", "Discarded")
    assert gallery.review.cases()["photos"] < waiting
    answer("z", "Undone")
    assert gallery.review.cases()["photos"] == waiting

    reach_photos()
    second, before = page.locator(".case .candidate b").nth(1).inner_text(), gallery.labels()
    answer("2", f"as “{second}”")
    assert gallery.labels()[second] > before[second]
    answer("z", "Undone")
    assert gallery.labels() == before

    reach_photos()
    page.keyboard.press("n")
    page.keyboard.type("sd1")  # each of these is a key too
    answer("Enter", "as “sd1”")
    assert gallery.labels().keys() - before.keys() == {"sd1"}
    assert gallery.history(1)[0]["by"] == "admin-user"


def test_each_thing_in_a_photo_gets_its_box_and_can_be_enrolled(visit, enrolled, strays, tmp_path):
    boxes = [(10, 20, 48, 48), (90, 40, 48, 48)]
    beetles = (Image.open(strays / f"beetle-011{n}/00.jpg").point(lambda v: v // 3) for n in (2, 3))
    scene((160, 120), zip(beetles, boxes, strict=True)).save(two := tmp_path / "two.png")
    scene((160, 120)).save(none := tmp_path / "none.png")
    with site_of(enrolled, tmp_path) as site:
        site.gallery.add([], detector=rectangle_detector(tmp_path / "detector.onnx"))
        page = visit(site, width=PHONE)
        expect(drop(page, none).locator(".verdict")).to_have_text("Nothing found")
        card = drop(page, two)
        expect(card).to_contain_text("Which one do you want to enrol?")
        frame = card.locator(".figure canvas").bounding_box()
        right = max(card.locator(".box").all(), key=lambda box: box.bounding_box()["x"])
        drawn, scale = right.bounding_box(), 160 / frame["width"]
        seen = [drawn["x"] - frame["x"], drawn["y"] - frame["y"], drawn["width"], drawn["height"]]
        assert np.multiply(seen, scale) == pytest.approx(boxes[1], abs=2)
        right.click()
        type_name(card, "Second")
        said(page, "Enrolled")
        (item,) = site.gallery.items("Second")
        assert list(map(float, re.findall(r"[\d.]+", item["box"]))) == pytest.approx(
            boxes[1], abs=2
        )
