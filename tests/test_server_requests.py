"""What requests may hold: batches, boxes, vectors and records, with nothing dropped in silence."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import nearkin
from served import ask, client_of, images
from small_detectors import rectangle_detector, scene

A, B, NEW = "beetle-0100", "beetle-0101", "beetle-0115"
LEFT, RIGHT = [10, 20, 32, 32], [90, 60, 32, 32]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client(enrolled, tmp_path_factory):
    with client_of(enrolled, tmp_path_factory.mktemp("requests") / "herd") as client:
        yield client


@pytest.fixture(scope="module")
def detecting(enrolled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detecting")
    gallery = nearkin.Gallery.open(shutil.copytree(enrolled, folder / "made"))
    gallery.add([], detector=rectangle_detector(folder / "detector.onnx"))
    with client_of(gallery.folder, folder / "herd") as client:
        yield client


@pytest.fixture
def frame(strays):
    """A photo with the first photos of some identities, on the left and on the right."""

    def showing(*labels):
        photos = (Image.open(strays / label / "00.jpg") for label in labels)
        return scene((160, 120), list(zip(photos, (LEFT, RIGHT), strict=False)))

    return showing


@pytest.mark.parametrize("together", [False, True])
def test_a_batch_is_answered_as_the_gallery_would(together, client, strays):
    photos = [strays / A / "04.jpg", strays / A / "05.jpg", b"text", strays / B / "00.jpg"]
    reply = client.post("/identify/batch", files=images(*photos), params={"together": together})
    results = reply.json()["results"]
    contents = [part[1][1] for part in images(*photos)]
    expected = client.gallery.identify(contents, together=together, skip_unreadable=True)
    for key in ("label", "score"):
        wanted = pytest.approx([each[key] for each in expected], abs=1e-4)
        assert [each[key] for each in results] == wanted
    assert ["error" in each for each in results] == [False, False, True, False]
    assert (results[0]["score"] == results[3]["score"]) == together


def test_boxes_say_where_to_look(client, frame):
    photo = frame(A, B)
    answer = ask(client, photo, data={"box": json.dumps(RIGHT)}).json()
    assert (answer["label"], answer["box"]) == (B, RIGHT)
    boxes = {"box": ["10,20,32,32", "", "90 60 32 32"]}
    results = client.post("/identify/batch", files=images(*[photo] * 3), data=boxes).json()[
        "results"
    ]
    assert [each["box"] for each in results] == [LEFT, None, RIGHT]
    assert [each["label"] for each in results[::2]] == [A, B]
    for box in ("1,2,3", "a,b,c,d", "500,500,10,10", "5,5,-3,2", "1e999,0,1,1", "1e300,0,1e300,9"):
        refusal = ask(client, photo, data={"box": box})
        assert (refusal.status_code, "box" in refusal.text) == (400, True)
    assert client.post("/identify/batch", files=images(photo), data=boxes).status_code == 400
    assert client.post("/detect", files=images(photo)).status_code == 409


def test_a_batch_is_enrolled_in_one_change(client, strays):
    first, second, known = strays / NEW / "00.jpg", strays / NEW / "01.jpg", strays / A / "00.jpg"
    photos = images(first, b"text", known, second, first, Image.new("L", (40, 40)))
    reply = client.post("/items/batch", files=photos, data={"label": "bulk"}).json()
    ids = [item["id"] for item in client.gallery.items("bulk")]
    found = [(each["id"], each["label"], each["added"]) for each in reply["results"]]
    assert found == [
        (ids[0], "bulk", True),
        (None, None, False),
        (0, A, False),
        (ids[1], "bulk", True),
        (ids[0], "bulk", False),
        (None, None, False),
    ]
    assert len(reply["warnings"]) == 3
    assert "new label bulk was ignored" in reply["warnings"][0]
    client.gallery.undo()
    assert "bulk" not in client.gallery.labels()
    for labels in ([], ["a", "b"], ["a"] * 5 + [" "]):
        assert client.post("/items/batch", files=photos, data={"label": labels}).status_code == 400
    assert client.post("/identify/batch", files=images(*[first] * 101)).status_code == 413


def test_vectors_from_a_device(client, exported, strays):
    model = nearkin.load(exported)
    vectors = model.embed([strays / "beetle-0114/00.jpg", strays / B / "00.jpg"]).tolist()
    given = {"vectors": vectors[:1], "labels": ["far"], "space_id": model.space_id}
    (item,) = client.post("/items/batch", json=given).json()["results"]
    assert client.gallery.items("far")[0]["id"] == item["id"]
    results = client.post("/identify/batch", json={"vectors": vectors}).json()["results"]
    assert [each["label"] for each in results] == ["far", B]
    bad = [
        ({"space_id": "another"}, 409),
        ({"vectors": [[1, 2]]}, 400),
        ({"vectors": [[0] * model.dim]}, 400),
        ({"vectors": [vectors[0], [1]]}, 422),
        ({"vectors": [[np.nan] * model.dim]}, 422),
        ({"vectors": []}, 422),
        ({"vectors": vectors[:1] * 1001}, 422),
    ]
    for route in ("/identify/batch", "/items/batch"):
        for change, status in bad:
            reply = client.post(route, content=json.dumps(given | change), headers=JSON)
            assert reply.status_code == status
    assert client.gallery.remove("far") == 1


def test_records_are_edited_and_filter_the_answers(client, strays):
    record = {"price": 1.2, "barcode": "007", "stores": ["north", 12]}
    assert client.put("/records", params={"label": B}, json=record).json()["record"] == record
    client.patch("/records", params={"label": B}, json={"barcode": None, "sold": True})
    record = {"price": 1.2, "stores": ["north", 12], "sold": True}
    assert client.get("/records", params={"label": B}).json() == {"label": B, "record": record}
    assert ask(client, strays / B / "00.jpg").json()["record"] == record
    filtered = ask(client, strays / A / "00.jpg", params={"where": ["stores=12", "sold=true"]})
    assert [each["label"] for each in filtered.json()["candidates"]] == [B]
    for body in (b'{"a": NaN}', b'{"a": {"b": 1}}', b'{"a": 1, "a": 2}', b'{"\\ud800": 1}'):
        assert client.put(f"/records?label={B}", content=body, headers=JSON).status_code == 400
    assert client.put("/records?label=nobody", json=record).status_code == 404
    assert client.put("/records", params={"label": B}, json={}).json()["record"] is None


def test_a_change_is_refused_if_the_state_has_moved(client, strays):
    def describe(state):
        record = {"state": state}
        return client.patch(f"/records?label={A}", json=record, headers={"If-Match": state})

    first = ask(client, strays / A / "00.jpg").headers["ETag"]
    assert client.get("/info").headers["ETag"] == first
    second = describe(first).headers["ETag"]
    assert client.delete("/items/0", headers={"If-Match": first}).status_code == 412
    states = [first, f'"other", W/{second}', "*"]
    assert [describe(state).status_code for state in states] == [412, 200, 200]
    assert client.gallery.items(ids=[0])


def test_a_repeat_is_refused(client, strays):
    photo, before = strays / NEW / "02.jpg", client.gallery.labels()
    twice = f'{{"old": "{A}", "old": "{B}", "new": "c"}}'
    refusals = {
        "image": client.post("/identify", files=images(photo, photo)),
        "k": ask(client, photo, params={"k": [1, 2]}),
        "label": client.delete("/labels", params={"label": [A, B]}),
        "box": client.post("/items", files=images(photo), data={"label": "a", "box": ["", ""]}),
        "old": client.patch("/labels", content=twice, headers=JSON),
    }
    for name, refusal in refusals.items():
        assert (refusal.status_code, f"`{name}` 2 times" in refusal.text) == (400, True)
    assert client.gallery.labels() == before


def test_what_is_ignored_is_named(client, strays):
    photo = strays / A / "00.jpg"
    assert "warnings" not in ask(client, photo).json()
    answer = ask(client, photo, params={"wher": "farm=north"}, data={"k": 1, "price": 2}).json()
    assert answer["label"] == A
    assert answer["warnings"] == [
        "The URL's `wher` was ignored. Did you mean where?",
        "The form's `k` was ignored. Give it in the URL.",
        "The form's `price` was ignored.",
    ]
    renamed = client.patch("/labels", json={"old": A, "new": A, "merge": False}).json()
    assert renamed == {"images": 4, "warnings": ["The JSON's `merge` was ignored."]}
    listed = client.get("/items", params={"label": A, "größe": 1})
    assert (len(listed.json()), "größe" in json.loads(listed.headers["Nearkin-Warnings"])[0]) == (
        4,
        True,
    )
    assert "no body" in client.request("DELETE", "/items/999", json={}).json()["warnings"][0]
    first, second = Image.open(photo), Image.open(strays / B / "00.jpg")
    first.save(moving := io.BytesIO(), "GIF", save_all=True, append_images=[second])
    assert "first frame" in ask(client, moving.getvalue()).json()["warnings"][0]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"\xff\xfe\xfd", "text/plain"),
        (b"\xff\xfe\xfd", "application/json"),
        (b'{"old": NaN, "new": Infinity}', "application/json"),
        (b'{"old": "\\ud800"}', "application/json"),
        (b'{"old": "\\ud800", "new": "a"}', "application/json"),
        (b'{"old": "beetle-0100", "new": "\\ud800", "\\udfff": 1}', "application/json"),
        pytest.param(b"[" * 100_000, "application/json", id="deep"),
        pytest.param(b'{"old": %s}' % (b"[" * 900 + b"]" * 900), "application/json", id="nested"),
        pytest.param(b'{"old": %s}' % (b"9" * 5000), "application/json", id="long number"),
        (b"--b\r\nbroken", "multipart/form-data; boundary=b"),
        (b"", "multipart/form-data"),
    ],
)
def test_a_bad_body_is_the_clients_fault(body, kind, client):
    routes = "PATCH /labels", "PUT /records?label=nobody", "POST /items/batch", "POST /identify"
    for route in routes:
        reply = client.request(*route.split(), content=body, headers={"Content-Type": kind})
        assert reply.status_code in (400, 404, 422)
        assert reply.json()["detail"]


def test_each_thing_in_a_photo_gets_an_answer(detecting, frame):
    def detect(photo, **params):
        results = detecting.post("/detect", files=images(photo), params=params).json()["results"]
        return sorted(results, key=lambda each: each["box"])

    photo = frame(A, B)
    results, expected = detect(photo), detecting.gallery.identify(photo)
    assert [each["candidates"][0]["label"] for each in results] == [A, B]
    assert [each["box"] for each in results] == sorted(each["box"] for each in expected)
    assert all(each["detection_score"] > 0.5 for each in results)
    assert detect(frame()) == []
    assert {each["label"] for each in detect(frame(A, A))} == {A, None}
    assert [each["label"] for each in detect(frame(A, A), repeats=True)] == [A, A]
    assert detecting.post("/detect", files=images(b"text")).status_code == 400

    assert ask(detecting, photo).json()["box"] == expected[0]["box"]
    assert ask(detecting, photo, params={"whole": True}).json()["box"] is None
    batch = detecting.post("/identify/batch", files=images(frame(), frame(B))).json()["results"]
    assert [(each["label"], each["reason"]) for each in batch] == [
        (None, "nothing found"),
        (B, None),
    ]


def test_an_uncropped_photo_is_cropped_or_refused_with_its_boxes(detecting, frame):
    def enrol(photo, **fields):
        return detecting.post("/items", files=images(photo), data={"label": "new", **fields})

    refusal = enrol(frame(NEW, A))
    assert refusal.status_code == 409
    assert "new" not in detecting.gallery.labels()
    left, right = sorted(refusal.json()["boxes"])
    np.testing.assert_allclose([left, right], [LEFT, RIGHT], atol=2)
    assert enrol(frame(NEW, A), box=json.dumps(left)).json()["box"] == left
    assert enrol(frame(NEW)).json()["box"] == left
    assert ask(detecting, frame(NEW)).json()["label"] == "new"
    batch = detecting.post("/items/batch", files=images(frame(A, B)), data={"label": "new"})
    assert len(batch.json()["results"][0]["boxes"]) == 2
