"""Servers as real processes on the loopback address, each with its own copy of a gallery."""

import io
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx
from PIL import Image

import nearkin
from helpers import serving


@contextmanager
def client_of(enrolled, folder, *flags):
    with (
        serving(shutil.copytree(enrolled, folder), *flags) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
    ):
        client.gallery = nearkin.Gallery.open(folder)
        yield client


def file_of(photo):
    if isinstance(photo, Image.Image):
        photo.save(file := io.BytesIO(), "PNG")
        return file.getvalue()
    return photo.read_bytes() if isinstance(photo, Path) else photo


def images(*photos):
    """As a form's parts, all with one name."""
    return [("image", ("photo.jpg", file_of(photo))) for photo in photos]


def ask(client, photo, **options):
    return client.post("/identify", files=images(photo), **options)


def bearing(token):
    return {"Authorization": f"Bearer {token}"}
