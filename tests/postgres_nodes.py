"""Real PostgreSQL servers on loopback, for tests and benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import psycopg
from psycopg import sql

from nearkin.galleries.postgres.address import Address

USER, PASSWORD = "keeper", "open-sesame-7"  # the superuser's
SKIP_REASON = (
    "PostgreSQL with pgvector is not installed. Set NEARKIN_TEST_POSTGRES to the folder that holds "
    "its programs, as .ci/run does"
)

# Killing a server loses nothing that the kernel has, so no test needs the disk's own flush.
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "scram_iterations": "16",
    "dynamic_shared_memory_type": "mmap",  # in its folder, so that a kill leaves none behind
    "shared_buffers": "32MB",
}
_SECONDS_TO_START = 120


@cache
def programs():
    """The folder of a PostgreSQL that has pgvector, or None."""
    if given := os.environ.get("NEARKIN_TEST_POSTGRES"):
        return Path(given)
    on_path = [Path(initdb).resolve().parent for initdb in filter(None, [shutil.which("initdb")])]
    for folder in [*on_path, *Path("/usr/lib/postgresql").glob("*/bin")]:
        with suppress(OSError, subprocess.CalledProcessError):
            shared = subprocess.check_output([folder / "pg_config", "--sharedir"], text=True)
            if (
                sys.platform != "win32"
                and Path(shared.strip(), "extension/vector.control").exists()
            ):
                return folder
    return None


def url_of(*nodes, gallery=None, database="postgres", user=USER, password=PASSWORD):
    hosts = ",".join(f"127.0.0.1:{node.port}" for node in nodes)
    query = f"?gallery={gallery}" if gallery else ""
    return f"postgresql://{user}:{password}@{hosts}/{database}{query}"


def wait_until(holds, seconds=_SECONDS_TO_START):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)


class Node:
    """A server and its data, which both last until the end of a `with` block."""

    def __init__(self, **settings):
        self._settings = _SETTINGS | settings
        self._process = None
        # PostgreSQL refuses to run as root, and nobody else may enter pytest's folders.
        self._owner = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        self.folder = Path(tempfile.mkdtemp(prefix="nearkin-postgres-"))
        self.data = self.folder / "data"
        if self._owner:
            shutil.chown(self.folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
        shutil.rmtree(self.folder)

    def start_as_primary(self):
        (secret := self.folder / "password").write_text(PASSWORD)
        secret.chmod(0o644)
        login = ["--username", USER, "--pwfile", secret, "--auth", "scram-sha-256"]
        self.run("initdb", self.data, *login, "--no-sync", "--no-locale", "--encoding", "UTF8")
        return self.start()

    def start_as_replica(self, primary):
        copy = ["--pgdata", self.data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self.run("pg_basebackup", "--dbname", url_of(primary), *copy)
        return self.start()

    def start(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [programs() / "postgres", "-D", self.data, "-p", str(self.port), *settings]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stderr=log, cwd=self.folder, **self._owner)
        wait_until(self._answers)
        return self

    def processes(self):
        postmaster = psutil.Process(self._process.pid)
        return [postmaster, *postmaster.children()]

    def kill(self):
        """All its processes at once, as a power cut would."""
        self._process.send_signal(signal.SIGSTOP)  # so that it starts no more
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def set(self, name, value):
        self.sql(sql.SQL("ALTER SYSTEM SET {} = {}").format(sql.Identifier(name), value))
        self.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.sql("SELECT current_setting(%s)", name) == [(value,)])

    def sql(self, statement, *values, database="postgres"):
        with psycopg.connect(url_of(self, database=database), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def stored_bytes(self, url):
        """Every row of a gallery in binary, and its vectors once more as NumPy holds them."""
        schema, rows = Address.parse(url).schema, []
        with psycopg.connect(url_of(self)) as connection:
            tables = "SELECT tablename FROM pg_tables WHERE schemaname = %s"
            for (table,) in connection.execute(tables, [schema]).fetchall():
                dump = sql.SQL("COPY {} TO STDOUT (FORMAT binary)")
                with connection.cursor().copy(dump.format(sql.Identifier(schema, table))) as copy:
                    rows += map(bytes, copy)
        vectors = sql.SQL("SELECT vector_send(vector) FROM {}.vectors").format(
            sql.Identifier(schema)
        )
        rows += (np.frombuffer(each, ">u4").byteswap().tobytes() for (each,) in self.sql(vectors))
        return b"".join(rows)

    def run(self, program, *arguments, **options):
        command = [programs() / program, *arguments]
        done = subprocess.run(
            command, capture_output=True, cwd=self.folder, check=False, **self._owner, **options
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT true")
        return False


@contextmanager
def primary_and_replica(is_synchronous=True):
    with ExitStack() as nodes:
        primary = nodes.enter_context(Node()).start_as_primary()
        replica = nodes.enter_context(Node()).start_as_replica(primary)
        if is_synchronous:
            primary.set("synchronous_standby_names", "*")
        state = [("sync" if is_synchronous else "async",)]
        wait_until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == state)
        yield primary, replica
