"""DATA on a plain web server."""

import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import tenacity

from nearkin.data.readers import archives
from nearkin.data.storage import large_files
from nearkin.data.storage.retries import StorageError
from small_data import column, read, shades, tar, write, zipped

CLASSES = {"a #1/1.png": 0, "b/é 2.png": 1, "b/3.png": 2}


class Handler(SimpleHTTPRequestHandler):
    """Python's own server, which ignores `Range` unless the site says otherwise."""

    def do_GET(self):
        site, path = self.server.site, Path(self.translate_path(self.path))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (wanted and site.has_ranges and path.is_file()):
            site.whole.append(path.name)
            return super().do_GET()
        content = path.read_bytes()[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)

    def send_head(self):
        return self.send_error(503) if self.server.site.is_down else super().send_head()

    def send_header(self, name, value):
        if name not in self.server.site.omitted:
            super().send_header(name, value)

    def list_directory(self, path):
        return super().list_directory(path) if self.server.site.lists else self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(large_files, "_BLOCK_BYTES", 256)
    folder = tmp_path / "site"
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    server.site = SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}")
    vars(server.site).update(has_ranges=True, lists=True, is_down=False, omitted=(), whole=[])
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server.site
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize("server", ["ranges", "whole", "no length"])
def test_an_archive_is_whole_whatever_the_server_can_send(pack, server, site):
    name = "a.tar" if pack is tar else "a.zip"
    write(site.folder, {name: pack(CLASSES)})
    site.has_ranges = server == "ranges"
    site.omitted = ("Content-Length",) if server == "no length" else ()
    assert shades(read(f"{site.url}/{name}")) == [0, 2, 1]
    assert server == "no length" or len(site.whole) <= (0 if site.has_ranges else 2)


@pytest.mark.parametrize("omitted", [(), ("Last-Modified",)])
def test_a_replaced_archive_is_indexed_again(omitted, site, monkeypatch):
    monkeypatch.setattr(archives, "_LARGE_BYTES", 0)
    site.omitted = omitted
    for time, labels in enumerate(("ab", "cd")):
        write(site.folder, {"a.tar": tar({f"{label}/1.png": 0 for label in labels})})
        os.utime(site.folder / "a.tar", (time, time))
        assert column(read(f"{site.url}/a.tar"), "label") == list(labels)


def test_a_folder_is_read_from_its_index_pages(site):
    write(site.folder / "photos", CLASSES)
    catalog = read(f"{site.url}/photos/")
    assert (shades(catalog), column(catalog, "label")) == ([0, 2, 1], ["a #1", "b", "b"])


def test_a_server_without_index_pages_holds_a_tables_images(site, tmp_path):
    site.lists = False
    write(site.folder / "photos", CLASSES)
    write(tmp_path, {"t.csv": "\n".join(["path", *CLASSES])})
    assert shades(read(tmp_path / "t.csv", images=f"{site.url}/photos")) == [0, 1, 2]


def test_a_server_that_is_down_has_not_lost_the_file(site, monkeypatch):
    monkeypatch.setattr(tenacity.wait_exponential, "__call__", lambda *_: 0)
    site.is_down = True
    with pytest.raises(StorageError, match="503"):
        read(f"{site.url}/a.tar")
