"""A server as those who run it see it: probes, metrics, logs, its own faults, and upgrades."""

import asyncio
import json
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import nearkin
from helpers import start
from nearkin.galleries import following, models
from nearkin.galleries.originals import in_memory
from nearkin.kernels.packed_convolutions import pack_convolutions
from nearkin.server.app import build_app
from nearkin.server.service import Asked, Service
from nearkin.server.settings import ServerSettings
from nearkin.server.uploads import Photo
from served import ask, bearing, client_of, file_of, images

OTHER_MODEL = Path(__file__).parent / "fixtures/version-1/float32.onnx"


@contextmanager
def in_process(gallery, **settings):
    """For faults that only a patch can cause."""
    app = build_app(settings := ServerSettings(**settings))
    service = app.state.service = Service(gallery, settings)
    with service.served.follower.following(), TestClient(app, "http://127.0.0.1") as client:
        client.service = service
        wait_until(lambda: client.get("/ready").is_success)
        yield client


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def logging_server(gallery, *flags):
    """Yields its process, its client, and a list that gets all its lines once it has ended."""
    with start("serve", gallery, "--port=0", "--log-format=json", *flags) as server:
        lines = [json.loads(server.stderr.readline())]
        try:
            while "http://" not in lines[-1]["message"]:
                lines.append(json.loads(server.stderr.readline()))
            address = lines[-1]["message"].split()[-1]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield server, client, lines
        finally:
            server.terminate()
        lines += map(json.loads, server.stderr)


def test_metrics_and_json_logs_count_what_happened(enrolled, strays):
    with logging_server(enrolled, "--token=a-secret") as (_, client, lines):
        client.headers.update(bearing("a-secret"))
        photos = strays / "beetle-0100/00.jpg", Image.new("L", (40, 40)), b"text"
        client.post("/identify/batch", files=images(*photos))
        ask(client, photos[0])
        client.get("/items", params={"label": "Private Person"})
        families = text_string_to_metric_families(client.get("/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    outcomes = {key[1]: value for key, value in found.items() if key[0] == "nearkin_answers_total"}
    assert outcomes == {"named": 2, "unknown": 1, "unreadable": 1}
    assert found["nearkin_requests_total", "GET", "/items", "404"] == 1
    assert found["nearkin_request_seconds_count", "POST", "/identify"] == 1
    assert found["nearkin_request_seconds_sum", "POST", "/identify"] > 0
    assert found["nearkin_queue_photos",] == found["nearkin_requests_in_hand",] == 0
    requests = [
        (each["route"], each["status"], each["caller"]) for each in lines if "route" in each
    ]
    assert requests[1:3] == [("/identify", 200, "admin"), ("/items", 404, "admin")]
    assert not any(private in json.dumps(lines) for private in ("a-secret", "Private"))


def test_a_lost_gallery_is_the_servers_fault_and_shows_no_path(enrolled, strays, tmp_path):
    folder, photo = tmp_path / "herd", strays / "beetle-0100/00.jpg"
    with client_of(enrolled, folder) as client:
        assert client.get("/ready").json() == {"status": "ok"}
        folder.rename(tmp_path / "away")
        replies = [
            client.get("/ready"),
            client.get("/info"),
            ask(client, photo),
            client.post("/items", files=images(photo), data={"label": "a"}),
            client.delete("/items/0"),
        ]
        assert replies[0].status_code == 503
        assert all(reply.status_code >= 500 and "herd" not in reply.text for reply in replies)
        assert client.get("/health").json() == {"status": "ok"}
        shutil.rmtree(folder, ignore_errors=True)  # the change has left its lock file there
        (tmp_path / "away").rename(folder)
        assert client.get("/ready").status_code == 200
        assert ask(client, photo).json()["label"] == "beetle-0100"


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_NOFILE"), reason="It limits another process.")
def test_idle_connections_neither_hang_it_nor_stay(enrolled, strays):
    with logging_server(enrolled) as (server, client, _), ExitStack() as stack:
        psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE, (256, 256))
        address = "127.0.0.1", client.base_url.port
        idle = []
        for number in range(300):
            idle.append(stack.enter_context(socket.create_connection(address, 60)))
            if number % 50 == 0:
                assert client.get("/health", headers={"Connection": "close"}).status_code == 200
        assert ask(client, strays / "beetle-0100/00.jpg").status_code == 200
        idle[-1].sendall(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Never: ends")
        for connection in idle:
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""


def test_large_photos_take_turns_and_fail_alone(herd, strays, monkeypatch):
    small = strays / "beetle-0100/00.jpg"
    large = {"image": ("large", file_of(Image.new("1", (1500, 1000))))}
    real, go_on, in_work = Service.identify, threading.Event(), []

    def identify(service, asked, given):
        if any(image.name == "large" for image in given):
            in_work.append(len(given))
            go_on.wait()
            raise MemoryError
        return real(service, asked, given)

    monkeypatch.setattr(Service, "identify", identify)
    with in_process(herd, max_megapixels=2) as client, ThreadPoolExecutor(3) as pool:
        try:
            waiting = [pool.submit(client.post, "/identify", files=large) for _ in range(3)]
            wait_until(lambda: client.service.limits.in_hand == 3 and in_work)
            assert [ask(client, small).status_code for _ in range(3)] == [200] * 3
            assert in_work == [1]
        finally:
            go_on.set()
        assert [each.result().status_code for each in waiting] == [503] * 3


def test_a_photo_that_breaks_a_batch_fails_only_its_own_request(herd, strays, monkeypatch):
    real, content = Service.identify, (strays / "beetle-0100/00.jpg").read_bytes()

    def identify(service, asked, given):
        assert "bad" not in [image.name for image in given]
        return real(service, asked, given)

    async def submit_all():
        service = Service(herd, ServerSettings())
        photos = (Photo(in_memory(content, name), 1) for name in ("a", "bad", "b", "c"))
        jobs = (service.submit(Asked(1, ()), photo) for photo in photos)
        return await asyncio.gather(*jobs, return_exceptions=True)

    monkeypatch.setattr(Service, "identify", identify)
    with ThreadPoolExecutor(1) as pool:  # the browser's driver owns this thread's loop
        results = pool.submit(asyncio.run, submit_all()).result()
    assert isinstance(results.pop(1), AssertionError)
    assert [each.answers[0]["path"] for each in results] == ["a", "b", "c"]


def test_an_unforeseen_fault_goes_to_the_log_alone(herd, monkeypatch, caplog):
    with in_process(herd) as client:
        monkeypatch.setattr(nearkin.Gallery, "info", lambda _: {}["/private/path"])
        reply = client.get("/info")
    assert (reply.status_code, "private" in reply.text) == (500, False)
    assert "KeyError: '/private/path'" in caplog.text


@pytest.fixture
def slow_models(monkeypatch):
    """While the event is clear, the thread that follows upgrades gets no further with a model."""
    real, may_open = models.load, threading.Event()
    may_open.set()

    def load(*arguments, **options):
        if threading.current_thread().name == "models":
            may_open.wait()
        return real(*arguments, **options)

    monkeypatch.setattr(models, "load", load)
    monkeypatch.setattr(following, "_PATIENCE_SECONDS", 0.05)
    yield may_open
    may_open.set()


def test_the_former_model_answers_until_the_new_one_is_open(place, exported, strays, slow_models):
    gallery, photo = nearkin.Gallery.create(place, exported), strays / "beetle-0100/05.jpg"
    known = sorted(strays.glob("beetle-010[0-3]/0[0-3].jpg"))
    gallery.add(known, [each.parent.name for each in known])
    with in_process(nearkin.Gallery.open(place)) as client:

        def scores():
            return {c["label"]: c["score"] for c in ask(client, photo).json()["candidates"]}

        before = scores()
        slow_models.clear()
        gallery.upgrade(OTHER_MODEL, force=True)
        gallery.remove("beetle-0101")
        del before["beetle-0101"]
        assert scores() == pytest.approx(before, abs=1e-5)
        assert client.get("/ready").status_code == 200

        after = {each["label"]: each["score"] for each in gallery.identify(photo)[0]["candidates"]}
        assert after != pytest.approx(before, abs=1e-5)
        slow_models.set()
        wait_until(lambda: scores() == pytest.approx(after, abs=1e-5))


def test_the_former_model_does_not_answer_without_a_newer_image(herd, strays, slow_models):
    photo = strays / "beetle-0115/00.jpg"
    with in_process(nearkin.Gallery.open(herd.folder)) as client, ThreadPoolExecutor(1) as pool:
        slow_models.clear()
        herd.upgrade(OTHER_MODEL, force=True)
        herd.add(photo, "new")
        assert client.get("/ready").status_code == 503
        asked = pool.submit(ask, client, photo)
        slow_models.set()
        assert asked.result().json()["label"] == "new"


def test_a_served_model_gives_the_same_vectors(trained, strays):
    model, photos = nearkin.load(trained), sorted(strays.glob("*/00.jpg"))
    expected = model.embed(photos)
    model.encoder.freeze()
    is_packed = any("forward" in vars(layer) for layer in model.module.modules())
    assert is_packed == torch.backends.mkldnn.is_available()
    for count in (1, len(photos)):
        np.testing.assert_allclose(model.embed(photos[:count]), expected[:count], atol=1e-5)


def test_a_norm_is_not_folded_into_a_convolution_whose_output_is_also_used_alone():
    class Forked(torch.nn.Sequential):
        def forward(self, images):
            maps = self[0](images)
            return self[1](maps) + maps

    model, images = (
        Forked(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)),
        torch.rand(2, 3, 8, 8),
    )
    model[1].running_mean += 1
    expected = model.eval()(images)
    pack_convolutions(model, torch.rand(2, 3, 8, 8))
    torch.testing.assert_close(model(images), expected)


def test_an_open_gallery_answers_as_a_fresh_one_after_a_restore_and_each_change(herd, tmp_path):
    first, second, third = np.eye(herd.info()["dim"])[:3]
    herd.copy(tmp_path / "backup")
    herd.add_vectors(first, "first")
    assert herd.identify_vectors(first)[0]["score"] == pytest.approx(1)
    nearkin.Gallery.open(tmp_path / "backup").add_vectors([second, third], ["second", "third"])
    herd.folder.rename(tmp_path / "lost")
    (tmp_path / "backup").rename(herd.folder)
    changes = [
        lambda: None,
        lambda: herd.remove(ids=3),
        lambda: herd.add_vectors(first, "a"),
        lambda: herd.move([0, 1], "a"),
        herd.undo,
        lambda: herd.bin("a"),
        herd.undo,
    ]
    for change in changes:
        change()
        found = herd.identify_vectors(np.eye(len(first)))
        assert found == nearkin.Gallery.open(herd.folder).identify_vectors(np.eye(len(first)))
