"""Cut connections, lagging replicas and a lost primary."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from select import select

import numpy as np
import pytest

from nearkin import Gallery
from nearkin.galleries.backend import Unavailable
from nearkin.galleries.postgres import backend
from postgres_nodes import primary_and_replica, url_of, wait_until
from stored_galleries import MODEL, QUERIES


class Cable:
    """Leads to a node, and breaks once: at a `statement` that follows the sending of `after`."""

    def __init__(self, node):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._node = self._listener.getsockname()[1], node
        self.cuts, self._plan = 0, None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, after, statement, *, delivers, for_good=False):
        self._plan = after, statement, delivers, for_good

    def close(self):
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        sent = b""
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._node.port)) as node,
        ):
            for end in (client, node):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select([client, node], [], [])[0][0]).recv(1 << 16):
                if source is client and self._plan:
                    after, statement, delivers, for_good = self._plan
                    if after in (sent := sent + data) and statement in data:
                        self.cuts, self._plan = self.cuts + 1, None
                        if delivers:
                            node.sendall(data)
                            node.recv(1)
                        if for_good:
                            self.close()
                        return
                (node if source is client else client).sendall(data)


@pytest.fixture
def cable(postgres):
    yield (cable := Cable(postgres))
    cable.close()


@pytest.fixture
def cabled(postgres, postgres_url, cable):
    Gallery.create(postgres_url, MODEL).add_vectors(QUERIES[:2], ["a", "b"])
    return Gallery.open(postgres_url.replace(str(postgres.port), str(cable.port), 1))


def test_a_commit_whose_answer_is_lost_is_acknowledged_once(cabled, cable):
    cable.cut(b"INTO receipts", b"COMMIT", delivers=True)
    assert cabled.add_vectors(QUERIES[2], ["c"]).tolist() == [2]
    assert (cable.cuts, cabled.labels()) == (1, {"a": 1, "b": 1, "c": 1})


@pytest.mark.parametrize("statement", [b"COMMIT", b"COPY vectors"])
def test_a_change_that_is_cut_short_says_that_it_was_not_made(statement, cabled, cable):
    cable.cut(b"COPY images", statement, delivers=False)
    with pytest.raises(Unavailable, match="was not made"):
        cabled.add_vectors(QUERIES[2], ["c"])
    assert cabled.add_vectors(QUERIES[3], ["d"]).tolist() == [2]
    assert list(cabled.labels()) == ["a", "b", "d"]


def test_if_no_server_can_be_asked_it_says_that_it_cannot_tell(cabled, cable, monkeypatch):
    monkeypatch.setattr(backend, "DOUBTING_PATIENCE", 0.1)
    cable.cut(b"INTO receipts", b"COMMIT", delivers=True, for_good=True)
    with pytest.raises(Unavailable, match="cannot tell"):
        cabled.add_vectors(QUERIES[2], ["c"])


def test_a_read_and_the_beginning_of_a_change_are_tried_again(cabled, cable):
    cable.cut(b"", b"FROM vectors", delivers=True)
    assert cabled.nearest(QUERIES[1], 1)[1].tolist() == [[1]]
    cable.cut(b"", b"FOR UPDATE", delivers=True)
    assert cabled.add_vectors(QUERIES[2], ["c"]).tolist() == [2]
    assert cable.cuts == 2


@pytest.mark.slow
@pytest.mark.usefixtures("postgres")
def test_questions_go_to_a_replica_only_when_asked_to():
    with primary_and_replica(is_synchronous=False) as (primary, replica):
        url = url_of(replica, primary, gallery="g")
        lagging_url = f"{url}&target_session_attrs=prefer-standby"
        gallery = Gallery.create(lagging_url, MODEL)
        gallery.add_vectors(QUERIES[0], "a")
        ((written,),) = primary.sql("SELECT pg_current_wal_lsn()::text")
        wait_until(
            lambda: replica.sql("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", written)[0][0]
        )
        replica.sql("SELECT pg_wal_replay_pause()")
        wait_until(lambda: replica.sql("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])

        gallery.add_vectors(QUERIES[1], "b")
        assert len(gallery) == len(Gallery.open(url)) == 2  # a writer sees its own changes
        assert len(Gallery.open(lagging_url)) == 1
        with pytest.raises(Unavailable, match="prefer-standby"):
            Gallery.open(url_of(replica, gallery="g"))


@pytest.mark.slow
@pytest.mark.usefixtures("postgres")
def test_a_failover_loses_and_doubles_no_acknowledged_change(monkeypatch):
    for patience in ("READING_PATIENCE", "WRITING_PATIENCE"):  # a busy machine promotes slowly
        monkeypatch.setattr(backend, patience, 60)
    with primary_and_replica() as (primary, replica):
        url, acknowledged, refused = url_of(primary, replica, gallery="g"), {}, []
        gallery, is_over = Gallery.create(url, MODEL), threading.Event()

        def write(seed):
            own, random = Gallery.open(url), np.random.default_rng(seed)
            while not is_over.is_set():
                label, vector = random.bytes(8).hex(), random.normal(size=16)
                try:
                    (acknowledged[label],) = own.add_vectors(vector, label)
                except Unavailable as error:
                    refused.append(str(error))
                else:
                    assert gallery.nearest(vector, 1)[1].item() == acknowledged[label]

        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(write, seed) for seed in range(4)]
            try:
                wait_until(lambda: len(acknowledged) >= 20)
                primary.kill()
                replica.promote()
                goal = len(acknowledged) + 20
                wait_until(lambda: len(acknowledged) >= goal)
            finally:
                is_over.set()
        for writer in writers:
            writer.result()
        assert {item["label"]: item["id"] for item in gallery.items()} == acknowledged
        assert sorted(acknowledged.values()) == list(range(len(gallery)))
        assert all("was not made" in message for message in refused)
        assert gallery.check()["damage"] == []
