"""Files that could hang a reader, exhaust its memory or be misread."""

import io
import itertools
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import openpyxl
import pyarrow
import pytest
from PIL import Image, PngImagePlugin

from nearkin import InputError
from nearkin.data.images.resizing import load_pixels
from small_data import images, parquet_bytes, read, said, shades, write

# Prints the labels or the error, and the bytes that reading added to the peak.
PROGRAM = """
import resource, sys, openpyxl, pyarrow.parquet
from nearkin import InputError
from small_data import column, read, shades
resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
try:
    catalog = read(sys.argv[1])
    shades(catalog)
    print(column(catalog, "label"))
except InputError as error:
    print(error)
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""


def read_in_little_memory(path):
    command = [sys.executable, "-c", PROGRAM, path]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    result, added_bytes = ran.stdout.splitlines()
    assert int(added_bytes) < 500e6
    return result


def test_folders_that_link_to_each_other(tmp_path, messages):
    images(tmp_path, *(f"{name}/1.png" for name in "abcde"))
    for here, there in itertools.permutations("abcde", 2):
        (tmp_path / here / f"0-{there}").symlink_to(tmp_path / there)
    assert [record.label for record in read(tmp_path)] == list("abcde")
    assert said(messages, "repeating links")
    outside = tmp_path / ".outside"
    outside.mkdir()
    for name in "ab":
        (outside / name).symlink_to(tmp_path / name)
    assert sorted(shades(read(outside))) == [0, 1, 2, 3, 4]


def test_parts_may_be_links_into_one_pool(tmp_path):
    images(tmp_path, "pool/a/1.png", "pool/b/1.png")
    for part, label in (("train", "a"), ("test", "b")):
        (tmp_path / part).mkdir()
        (tmp_path / part / label).symlink_to(tmp_path / "pool" / label)
    assert list(read(tmp_path).paths) == ["train/a/1.png", "test/b/1.png"]


def test_named_pipes(tmp_path):
    for name in ("p.jpg", "metadata.csv", "s.tar", "plain"):
        os.mkfifo(tmp_path / name)
    assert "p.jpg: it is not a regular file" in read_in_little_memory(tmp_path)


def test_deeply_nested_folders(tmp_path):
    folders = [tmp_path.joinpath(*["d"] * depth) for depth in range(1, 1101)]
    for folder in folders:
        folder.mkdir()
    try:
        with pytest.raises(InputError, match="limit of 100 deep"):
            read(tmp_path)
    finally:
        for folder in reversed(folders):  # `rmtree` recurses
            folder.rmdir()


@pytest.mark.parametrize(("rows", "length"), [(20_000, 1_000_000), (20_000_000, 1000)])
def test_a_tiny_parquet_file_that_unpacks_to_20_gb(rows, length, tmp_path):
    repeated = pyarrow.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["x" * length])
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    write(tmp_path, {"t.parquet": parquet_bytes(options=options, path=repeated)})
    assert "unpacks to over the limit" in read_in_little_memory(tmp_path / "t.parquet")


@pytest.mark.parametrize("stray", ["Z100000", "XFD1048576"])
def test_a_stray_cell(stray, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["path", "label"])
    book.active.append(["a.png", "owl"])
    book.active[stray] = "note"
    book.save(images(tmp_path, "a.png") / "t.xlsx")
    assert read_in_little_memory(tmp_path / "t.xlsx") == "['owl']"


def test_a_huge_transparent_png(tmp_path):
    Image.new("RGBA", (8, 8)).save(buffer := io.BytesIO(), "PNG")
    small = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", 19_900, 19_900) + small[24:29]
    write(
        tmp_path,
        {"a.png": small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]},
    )
    assert "exceed the limit of 100,000,000" in read_in_little_memory(tmp_path)


def test_a_long_cell_in_an_unused_column(tmp_path):
    write(tmp_path, {"t.csv": f'path,label,mask\na.png,x,"{"1," * 100_000}"\nb.png,y,'})
    assert [record.label for record in read(tmp_path / "t.csv")] == ["x", "y"]


def test_a_rotated_jpeg_with_a_mistyped_tag(tmp_path):
    # The resolution, a fraction, is stored as text.
    tags = struct.pack("<HHI4s", 0x0112, 3, 1, b"\6") + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    stored = Image.new("L", (32, 16))
    stored.paste(255, (0, 0, 16, 16))
    stored.save(tmp_path / "a.jpg", exif=exif)
    top, bottom = load_pixels(tmp_path / "a.jpg", (2, 1))[:, 0, 0]
    assert top > 200 > 50 > bottom


@pytest.mark.parametrize(
    ("name", "kind", "white"),
    [("a.png", np.uint16, 4095), ("a.tif", np.int32, 255), ("a.png", np.uint16, 65535)],
)
def test_deep_greys_fill_the_range(name, kind, white, tmp_path):
    Image.fromarray(np.array([[0, white // 2, white]], kind)).save(tmp_path / name)
    assert load_pixels(tmp_path / name, (1, 3))[0, :, 0].tolist() == [0, 127, 255]


@pytest.mark.parametrize(
    "values", [(0, 1), (0, 255), (0, 4), (0, 4095), (-1, 1), (280, 310), (-9000, 70_000)]
)
def test_float_greys_fill_the_range(values, tmp_path):
    low, high = values
    row = [low, (low + high) / 2, high, np.nan, np.finfo(np.float32).min]
    Image.fromarray(np.array([row], np.float32)).save(tmp_path / "a.tif")
    assert load_pixels(tmp_path / "a.tif", (1, 5))[0, :, 0] == pytest.approx(
        [0, 127, 255, 0, 0], abs=1
    )


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_pillows_own_pixel_limit_does_not_apply(compression, tmp_path, monkeypatch):
    Image.new("L", (60, 40), 7).save(tmp_path / "a.tif", compression=compression)
    write(tmp_path, {"t.csv": "path,box\na.tif,\na.tif,2 2 50 30"})
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert shades(read(tmp_path / "t.csv")) == [7, 7]


def test_a_png_with_megabytes_of_metadata(tmp_path):
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "edit " * 10**6, zip=True)
    Image.new("L", (8, 8), 7).save(tmp_path / "a.png", pnginfo=history, icc_profile=bytes(2 << 20))
    assert shades(read(tmp_path)) == [7]
