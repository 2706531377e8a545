"""The commands of the Dockerfile and the Compose file, run without Docker.

A folder stands for the image's root, and a new virtual environment for its Python. Servers listen
on the loopback address alone, and no user is made.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

import postgres_nodes
from served import ask, bearing

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux images")]

ROOT = Path(__file__).parent.parent
SECRETS = {"POSTGRES_PASSWORD": "a database password", "NEARKIN_TOKEN": "a-long-token"}


class Image:
    """Attributes:
    settings: the last of each instruction that only describes the image.
    """

    def __init__(self, root):
        self.root = self.folder = root
        self.settings = {}
        venv.create(root / "python", with_pip=True)
        self.variables = {name: v for name, v in os.environ.items() if name != "PYTHONPATH"}
        self.variables["PATH"] = f"{root}/python/bin{os.pathsep}{os.environ['PATH']}"
        self.variables["PIP_COMPILE"] = "false"  # which would take most of the time

    def build(self):
        lines = (ROOT / "Dockerfile").read_text().splitlines()
        for word, rest in (line.split(" ", 1) for line in lines if line[:1].isupper()):
            if word == "WORKDIR":
                self.folder = self.root / rest.lstrip("/")
                self.folder.mkdir(parents=True)
            elif word == "COPY":
                self._copy(*rest.split())
            elif word == "RUN" and not rest.startswith("useradd"):
                assert self.run(shlex.split(rest)) == 0
            else:
                self.settings[word] = rest

    def run(self, command, **variables):
        return subprocess.call(command, cwd=self.folder, env=self.variables | variables)

    def command(self, words):
        """After the entry point, with paths inside the root."""
        here = (f"{self.root}{word}" if word.startswith("/") else word for word in words)
        local = (re.sub(r"^0\.0\.0\.0$|(?<=@)database(?=/)", "127.0.0.1", word) for word in here)
        return [*json.loads(self.settings["ENTRYPOINT"]), *local]

    @contextmanager
    def serving(self, words, **variables):
        command, variables = [*self.command(words), "--port=0"], self.variables | variables
        options = {"cwd": self.folder, "env": variables, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as server:
            try:
                found = (re.search(r"http://[\d.:]+/", line) for line in server.stderr)
                address = next(filter(None, found))[0]
                headers = bearing(SECRETS["NEARKIN_TOKEN"])
                with httpx.Client(base_url=address, headers=headers, trust_env=False) as client:
                    client.timeout = 60
                    yield client
            finally:
                server.terminate()

    def is_healthy(self, port):
        command = json.loads(self.settings["HEALTHCHECK"].partition("CMD ")[2])
        exposed = f":{self.settings['EXPOSE']}/"
        return self.run([word.replace(exposed, f":{port}/") for word in command]) == 0

    def _copy(self, source, target):
        assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
        copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
        copy(ROOT / source, self.folder / target)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    built = Image(tmp_path_factory.mktemp("image"))
    if built.run(["pip", "index", "versions", "--retries=0", "hatchling"]):
        pytest.skip("pip cannot reach a package index.")
    built.build()
    yield built
    shutil.rmtree(built.root)


def test_the_image_serves_a_folder(image, enrolled, strays):
    assert image.run(["python", "-c", "import torch"]) != 0
    shutil.copytree(enrolled, image.root / "gallery")
    with image.serving(json.loads(image.settings["CMD"]), **SECRETS) as client:
        assert image.is_healthy(client.base_url.port)
        assert ask(client, strays / "beetle-0100/00.jpg").json()["label"] == "beetle-0100"
        shutil.rmtree(image.root / "gallery")
        assert not image.is_healthy(client.base_url.port)


def test_compose_enrols_into_postgresql_and_serves_from_it(image, postgres, exported, strays):
    text = re.sub(r"\$\{(\w+).*?}", lambda m: SECRETS[m[1]], (ROOT / "compose.yaml").read_text())
    services = yaml.safe_load(text)["services"]
    database, enrol, server = (services[name] for name in ("database", "enrol", "server"))
    given = database["environment"]
    user, name, password = (given[f"POSTGRES_{each}"] for each in ("USER", "DB", "PASSWORD"))
    postgres.sql(f"CREATE ROLE {user} SUPERUSER LOGIN PASSWORD '{password}'")  # as that image does
    postgres.sql(f"CREATE DATABASE {name} OWNER {user}")
    port = {"PGPORT": str(postgres.port)}
    _, program, *flags = database["healthcheck"]["test"]
    assert image.run([postgres_nodes.programs() / program, *flags], **port) == 0

    shutil.copytree(strays, image.root / "data/photos")
    shutil.copy(exported, image.root / "data/model.onnx")
    home = {"HOME": str(image.folder), **port}
    assert image.run(image.command(enrol["command"]), **enrol["environment"], **home) == 0
    with image.serving(server["command"], **server["environment"], **home) as client:
        assert image.is_healthy(client.base_url.port)
        assert ask(client, strays / "beetle-0107/00.jpg").json()["label"] == "beetle-0107"
        assert client.get("/info", headers=bearing("wrong")).status_code == 401
