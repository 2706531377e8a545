"""Object storage on a local server, and errors that pass."""

import errno
import io
import threading
from dataclasses import replace

import fsspec
import pytest
import tenacity
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from nearkin.data.fingerprint import sign_files
from nearkin.data.readers.stored import read_items, root_text
from nearkin.data.readers.tables import write_items
from nearkin.data.storage import spool
from nearkin.data.storage.retries import StorageError
from small_data import as_bytes, column, images, parquet_bytes, png, read, shades, tar, zipped

CLASSES = {"a/1.png": 0, "b/2.png": 1}
FILES = {
    **{f"folder/{name}": shade for name, shade in CLASSES.items()},
    "folder/whole.csv": "path,label\na/1.png,a\nb/2.png,b",
    "folder/names.jsonl": '{"image": "1", "label": "a"}\n{"image": "2", "label": "b"}',
    "shards/s-0.tar": tar({"x.png": 0, "x.cls": "a"}),
    "shards/s-1.tar": tar({"x.png": 1, "x.cls": "b"}),
    "classes.zip": zipped(CLASSES),
    "images.parquet": parquet_bytes(image=[png(0), png(1)], label=["a", "b"]),
}


class Server:
    """moto's S3, which answers with each of `faults` before it works again."""

    def __init__(self):
        self.faults = []
        self._app = DomainDispatcherApplication(create_backend_app)

    def __call__(self, request, respond):
        if not self.faults:
            return self._app(request, respond)
        respond(self.faults.pop(), [("Content-Length", "0")])
        return []


@pytest.fixture(scope="module")
def server():
    listener = make_server("127.0.0.1", 0, application := Server(), threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    settings = {
        "endpoint_url": f"http://127.0.0.1:{listener.port}",
        "key": "test",
        "secret": "test",
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", settings)
        store = fsspec.filesystem("s3")
        store.mkdir("photos")
        store.pipe({f"photos/{name}": as_bytes(content) for name, content in FILES.items()})
        yield application
    listener.shutdown()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(tenacity.wait_exponential, "__call__", lambda *_: 0)


@pytest.mark.parametrize(
    "name",
    [
        *("folder/", "folder/whole.csv", "folder/names.jsonl"),
        *("shards", "shards/s-{0..1}.tar", "classes.zip", "images.parquet"),
    ],
)
def test_every_form_by_url(name, server, tmp_path):
    catalog = read(f"s3://photos/{name}")
    assert (shades(catalog), column(catalog, "label")) == ([0, 1], ["a", "b"])
    write_items(tmp_path / "items.csv", catalog)
    assert shades(read_items(tmp_path / "items.csv", root_text(catalog))) == [0, 1]


def test_a_local_table_of_remote_images(server, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES", 0)
    (tmp_path / "t.csv").write_text("path\nb/2.png")
    assert shades(read(tmp_path / "t.csv", images="s3://photos/folder")) == [1]
    (tmp_path / "t.csv").write_text(
        "path\ns3://photos/folder/a/1.png\ns3://photos/classes.zip/b/2.png"
    )
    assert shades(read(tmp_path / "t.csv")) == [0, 1]


@pytest.mark.parametrize("fault", ["502 Bad Gateway", "403 Forbidden"])
def test_a_failing_server_is_not_an_unreadable_image(fault, server):
    catalog = read("s3://photos/folder")
    server.faults = ["502 Bad Gateway"] * 2
    assert shades(catalog) == [0, 1]
    server.faults = [fault] * 1000
    with pytest.raises(StorageError, match=r"s3://photos/folder/a/1\.png"):
        sign_files(catalog, decode=True)
    server.faults = []
    assert not catalog.skipped.has_news


class FailingDisk:
    def __init__(self, failures):
        self.failures = failures

    def size(self, index):
        return 0

    def open(self, index):
        self.failures -= 1
        if self.failures >= 0:
            raise OSError(errno.EIO, "Input/output error")
        return io.BytesIO(png(7))


def test_a_failing_disk_is_not_an_unreadable_image(tmp_path):
    catalog = read(images(tmp_path, "1.png"))
    assert shades(replace(catalog, source=FailingDisk(3))) == [7]
    with pytest.raises(StorageError, match="Input/output error"):
        sign_files(replace(catalog, source=FailingDisk(99)), decode=True)
    assert not catalog.skipped.has_news
