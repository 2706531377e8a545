"""A gallery through failures: python benchmarks/postgres_failover.py [--rounds N]

Each round starts a primary, a synchronous replica and three servers. Two writers use the servers
and two use Python, while each server is asked without pause. One server is killed, the gallery is
upgraded, and then the primary is killed and its replica promoted. In every other round the primary
dies during the upgrade.
"""

import argparse
import io
import itertools
import logging
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import nearkin
from harness import print_row

sys.path.append(str(TESTS := Path(__file__).parents[1] / "tests"))
from postgres_nodes import primary_and_replica, url_of, wait_until

MODELS = (
    TESTS / "fixtures/version-1/float32.onnx",
    TESTS / "fixtures/version-3/compressed/model.onnx",
)
SERVERS, STANDING, CHANGES_IN_A_PHASE = 3, 40, 24
PAUSE = 0.03  # seconds, after each request
FAILURES = (nearkin.NearkinError, httpx.HTTPError)


def photo(label: str) -> bytes:
    """Blocks of colour that no other label has."""
    blocks = np.random.default_rng(list(label.encode())).integers(256, size=(2, 2, 3), dtype="u1")
    Image.fromarray(blocks).resize((32, 32), Image.Resampling.NEAREST).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


@dataclass
class Ledger:
    """What the clients were told. Each label is added once, and never tried again."""

    servers: list[str]
    added: dict[str, int] = field(default_factory=dict)  # with its id
    removed: set[str] = field(default_factory=set)
    in_doubt: set[str] = field(default_factory=set)  # a change to them failed
    answered: list[tuple[str, float, float]] = field(default_factory=list)  # server, start, end
    wrong: list[str] = field(default_factory=list)
    is_over: threading.Event = field(default_factory=threading.Event)

    def ask(self, client: httpx.Client, server: str, label: str, is_there: bool = True) -> None:
        started = time.monotonic()
        try:
            reply = client.post(f"{server}identify", files={"image": photo(label)})
            answer = reply.raise_for_status().json()
        except httpx.HTTPError:
            return
        self.answered.append((server, started, time.monotonic()))
        scores = {each["label"]: each["score"] for each in answer["candidates"]}
        is_right = scores.get(label, 0) > 0.9999 if is_there else label not in scores
        if not is_right or (is_there and answer["label"] not in (label, None)):
            self.wrong.append(f"{label} at {server}: {answer}")

    def let_pass(self) -> None:
        goal = len(self.added) + CHANGES_IN_A_PHASE
        wait_until(lambda: len(self.added) >= goal)


def keep_asking(ledger: Ledger, server: str) -> None:
    with httpx.Client(timeout=60) as client:
        for turn in itertools.count():
            if ledger.is_over.wait(PAUSE):
                return
            ledger.ask(client, server, f"standing {turn % STANDING}")


def keep_writing(ledger: Ledger, name: str, url: str | None) -> None:
    """Through the servers if there is no URL. The next server must show each change at once."""
    gallery, servers = url and nearkin.Gallery.open(url), itertools.cycle(ledger.servers)

    def add(label: str) -> int:
        if url:
            return gallery.add([photo(label)], label)["ids"][0]
        form = {"files": {"image": photo(label)}, "data": {"label": label}}
        return client.post(f"{next(servers)}items", **form).raise_for_status().json()["id"]

    def remove(number: int) -> None:
        if url:
            gallery.remove(ids=[number])
        else:
            client.delete(f"{next(servers)}items/{number}").raise_for_status()

    with httpx.Client(timeout=90) as client:
        for turn in itertools.count():
            if ledger.is_over.wait(PAUSE):
                return
            try:
                label = f"{name} {turn}"
                ledger.added[label] = add(label)
                ledger.ask(client, next(servers), label)
                if turn % 4 == 3:
                    remove(ledger.added[label])
                    ledger.removed.add(label)
                    ledger.ask(client, next(servers), label, is_there=False)
            except FAILURES:
                ledger.in_doubt.add(label)


def upgrade(url: str, meanwhile: Callable[[], None]) -> None:
    """As a user would: the same command again, until it succeeds."""
    gallery, is_switching = nearkin.Gallery.open(url), threading.Event()
    watched = gallery.acting(only_if=lambda view: view.staged_models() and is_switching.set())
    with ThreadPoolExecutor(1) as pool:
        first_try = pool.submit(watched.upgrade, MODELS[1], force=True)
        wait_until(is_switching.is_set)
        meanwhile()
        if first_try.exception():
            gallery.upgrade(MODELS[1], force=True)


@contextmanager
def serving(url: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    command = [sys.executable, "-m", "nearkin", "serve", url, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://\S+", line) for line in server.stderr)
            address = next(filter(None, found))[0]
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield server, address
        finally:
            server.kill()


def one_round(dies_during_upgrade: bool) -> Counter[str]:
    with primary_and_replica() as (primary, replica), ExitStack() as stack:
        url, labels = (
            url_of(primary, replica, gallery="drill"),
            map("standing {}".format, range(STANDING)),
        )
        gallery, labels = nearkin.Gallery.create(url, MODELS[0]), list(labels)
        gallery.calibrate(details="off")
        gallery.add(list(map(photo, labels)), labels)
        servers, addresses = zip(
            *(stack.enter_context(serving(url)) for _ in range(SERVERS)), strict=True
        )
        ledger, deaths = Ledger(list(addresses)), []

        def fail_over() -> None:
            primary.kill()
            deaths.append(time.monotonic())
            replica.promote()

        with ThreadPoolExecutor(SERVERS + 4) as pool:
            try:
                work = [pool.submit(keep_asking, ledger, server) for server in addresses]
                writers = {"ann": url, "bo": url, "cy": None, "di": None}
                work += [pool.submit(keep_writing, ledger, *each) for each in writers.items()]
                ledger.let_pass()
                servers[0].kill()
                ledger.let_pass()
                upgrade(url, fail_over if dies_during_upgrade else lambda: None)
                ledger.let_pass()
                if not dies_during_upgrade:
                    fail_over()
                    ledger.let_pass()
            finally:
                ledger.is_over.set()
        for each in work:
            each.result()
        return audit(gallery, ledger, deaths[0])


def audit(gallery: nearkin.Gallery, ledger: Ledger, death: float) -> Counter[str]:
    assert gallery.check()["damage"] == []
    assert gallery.info()["space_id"] == nearkin.load(MODELS[1]).space_id
    items = gallery.items()[STANDING:]
    held = {item["label"]: item["id"] for item in items}
    sure = ledger.added.keys() - ledger.in_doubt
    lost = [n for n in sure if held.get(n) != (None if n in ledger.removed else ledger.added[n])]
    # Each add that was made has one id, and one line of history.
    ever = {**ledger.added, **held}
    lines = Counter(line["kind"] for line in gallery.history(10**6))
    doubled = len(items) - len(held) + abs(lines["add"] - 1 - len(ever)) + lines["upgrade"] - 1
    doubled += len(set(ever.values()) ^ set(range(STANDING, STANDING + len(ever))))
    back = max(
        min(end for own, start, end in ledger.answered if own == server and start > death)
        for server in ledger.servers[1:]
    )
    for line in ledger.wrong:
        print(line)
    return Counter(
        {
            "Acknowledged": len(ledger.added) + len(ledger.removed),
            "Failed": len(ledger.in_doubt),
            "Lost": len(lost),
            "Doubled": doubled,
            "Answers": len(ledger.answered),
            "Wrong": len(ledger.wrong),
            "Seconds until both servers answered": round(back - death, 1),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    logging.getLogger("nearkin").setLevel(logging.ERROR)
    for turn in range(parser.parse_args().rounds):
        figures = one_round(dies_during_upgrade=bool(turn % 2))
        if not turn:
            print_row("The primary dies", *figures)
        print_row("During the upgrade" if turn % 2 else "After it", *figures.values())


if __name__ == "__main__":
    main()
