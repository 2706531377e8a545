"""`nearkin serve`, as real processes on the loopback address."""

import asyncio
import io
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import nearkin
from helpers import FARMS
from nearkin.server.batching import Batcher
from served import ask, client_of

TOKEN = "a-long-token"
MARKUP = "<img src=x onerror=alert(1)> a/b?c&d"


@pytest.fixture(scope="module")
def client(enrolled, tmp_path_factory):
    with client_of(enrolled, tmp_path_factory.mktemp("served") / "herd") as client:
        yield client


@pytest.fixture(scope="module")
def strict(enrolled, tmp_path_factory):
    limits = ("--max-upload-mb=0.1", "--max-megapixels=1", "--max-waiting=2")
    folder = tmp_path_factory.mktemp("strict") / "herd"
    with client_of(enrolled, folder, f"--token={TOKEN}", "--match-details", *limits) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


def test_concurrent_requests_each_get_their_own_answer(client, strays):
    photos = sorted(strays.glob("*/0[05].jpg"))
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda photo: ask(client, photo).json(), photos))
    for found, expected in zip(answers, client.gallery.identify(photos), strict=True):
        assert found["label"] == expected["label"]
        assert found["score"] == pytest.approx(expected["score"], abs=1e-4)
        assert found.keys() == expected.keys()
    filtered = ask(client, photos[0], params={"k": 2, "where": f"farm={FARMS[1]}"}).json()
    assert [int(each["label"][-1]) % 2 for each in filtered["candidates"]] == [1, 1]


def test_waiting_requests_go_through_together():
    batches = []

    def double(key, items):
        batches.append(items)
        return [item * 2 // key for item in items]

    async def submit_all():
        batcher = Batcher(double)
        jobs = (batcher.submit(item % 2, item) for item in range(5))
        return await asyncio.gather(*jobs, return_exceptions=True)

    with ThreadPoolExecutor(1) as pool:  # the browser's driver owns this thread's loop
        results = pool.submit(asyncio.run, submit_all()).result()
    assert batches == [[0, 2, 4], [1, 3]]
    assert results[1::2] == [2, 6]
    assert all(isinstance(result, ZeroDivisionError) for result in results[::2])


def test_an_item_is_enrolled_once_and_removed(client, strays):
    photo = strays / "beetle-0115/00.jpg"
    upload = {"files": {"image": photo.read_bytes()}, "data": {"label": MARKUP}}
    item = client.post("/items", **upload).json()
    assert client.post("/items", **upload).json() == item | {"added": False}
    assert ask(client, photo).json()["label"] == MARKUP
    assert Image.open(io.BytesIO(client.get(f"/items/{item['id']}/thumbnail").content)).width == 32
    assert [client.delete(f"/items/{item['id']}").status_code for _ in range(2)] == [200, 404]
    assert ask(client, photo).json()["label"] != MARKUP
    assert client.get("/health").json() == {"status": "ok"}
    assert {"/identify", "/items", "/items/{id}"} < set(client.get("/openapi.json").json()["paths"])


def test_bad_uploads_are_explained(client, strays):
    photo = strays / "beetle-0100/00.jpg"
    for content in (b"", str(photo).encode(), photo.read_bytes()[:700]):
        assert ask(client, content).status_code == 400
        refusal = client.post("/items", files={"image": content}, data={"label": "a"})
        assert refusal.status_code == 400
        assert "Cannot read" in refusal.json()["detail"]
    assert client.post("/identify", data={"image": str(photo)}).status_code == 422
    named_after_a_file = client.post("/identify", files={"image": (str(photo), b"")})
    assert named_after_a_file.status_code == 400
    Image.new("L", (40, 40)).save(blank := io.BytesIO(), "PNG")
    refusal = client.post("/items", files={"image": blank.getvalue()}, data={"label": "a"})
    assert refusal.status_code == 400
    assert "blank" in refusal.json()["detail"]
    assert "a" not in client.gallery.labels()


def test_another_address_needs_a_token(enrolled, strict, monkeypatch):
    monkeypatch.delenv("NEARKIN_TOKEN", raising=False)
    with pytest.raises(nearkin.InputError, match="needs a token"):
        nearkin.serve(enrolled, host="0.0.0.0")
    with pytest.raises(nearkin.InputError, match="Cannot listen"):
        nearkin.serve(enrolled, port=strict.base_url.port)
    for given, status in (("", 401), ("Bearer wrong", 401), (f"Bearer {TOKEN}", 200)):
        assert strict.get("/labels", headers={"Authorization": given}).status_code == status


def test_limits_on_size_pixels_and_load(strict, strays):
    assert "0.1 MB" in ask(strict, bytes(150_000)).json()["detail"]
    start_of_form = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    unsized = strict.post("/identify", content=iter([start_of_form, bytes(150_000)]), headers=form)
    assert unsized.status_code == 413
    Image.new("1", (2000, 2000)).save(large := io.BytesIO(), "PNG")
    assert "1 megapixels" in ask(strict, large.getvalue()).json()["detail"]

    stalled = [socket.create_connection(("127.0.0.1", strict.base_url.port)) for _ in range(2)]
    for upload in stalled:
        upload.sendall(
            f"POST /identify HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
            f"Content-Type: {form['Content-Type']}\r\nContent-Length: 99\r\n"
            "Expect: 100-continue\r\n\r\n".encode()
        )
        assert b"100 Continue" in upload.recv(100)
    photo = strays / "beetle-0100/00.jpg"
    assert ask(strict, photo).status_code == 503
    assert strict.get("/health").status_code == 200
    for upload in stalled:
        upload.close()
    assert any(ask(strict, photo).status_code == 200 for _ in range(100))
