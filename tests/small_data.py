"""Small data sets on disk, for the tests of reading."""

import io
import struct
import tarfile
import zipfile
import zlib

from nearkin.data.images.resizing import load_pixels
from nearkin.data.readers import read_catalog
from nearkin.data.readers.options import ReadOptions


def png(shade=0, side=8):
    """A flat grey image, which its shade identifies."""
    rows = (b"\0" + bytes([shade]) * side) * side
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(rows, level=0),  # so that its bytes are the same everywhere
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def write(root, files):
    """From a mapping of paths to bytes, text, or an image's shade."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(as_bytes(content))
    return root


def images(root, *paths):
    return write(root, {path: shade for shade, path in enumerate(paths)})


def as_bytes(content):
    if isinstance(content, int):
        return png(content)
    return content.encode() if isinstance(content, str) else content


def tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return buffer.getvalue()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return buffer.getvalue()


def parquet_bytes(metadata=None, options=None, **columns):
    import pyarrow
    from pyarrow import parquet

    table = pyarrow.table(columns, metadata=metadata)
    parquet.write_table(table, buffer := io.BytesIO(), **options or {})
    return buffer.getvalue()


def read(data, part="all", **options):
    return read_catalog(data, part, ReadOptions.parse(**options))


def column(catalog, field):
    return [getattr(record, field) for record in catalog]


def shades(catalog):
    """Which image each record really opens."""
    return [int(load_pixels(catalog.image(row), (1, 1))[0, 0, 0]) for row in range(len(catalog))]


def said(messages, text):
    return sum(text in message for message in messages)
