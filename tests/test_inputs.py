import csv
import io
import json
import shutil
import struct
import subprocess
import sys
import tarfile
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import nearkin
from helpers import TINY, flat, on_ranks
from nearkin import InputError
from nearkin.data.images.decoding import open_image
from nearkin.data.images.resizing import load_pixels
from nearkin.data.readers import read_catalog, read_together
from nearkin.distributed.ranks import rank


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "HEIF"])
def test_formats_go_by_content(kind, tmp_path):
    pillow_heif.register_heif_opener()
    frames = [Image.new("RGB", (16, 16), colour) for colour in ((200, 30, 30), (0, 0, 255))]
    options = {}
    if kind in ("GIF", "TIFF", "WEBP", "PNG"):
        options = {"save_all": True, "append_images": frames[1:]}
    for name in ("a.JPG", "b"):
        frames[0].save(tmp_path / name, kind, **options)
    (tmp_path / "README").write_text("Photos")
    (tmp_path / "Thumbs.db").write_text("litter")
    catalog = read_catalog(tmp_path)
    assert list(catalog.paths) == ["a.JPG", "b"]
    assert np.abs(load_pixels(catalog.image(1), (8, 8)) - np.array([200, 30, 30])).max() < 6


def test_heic_names_its_extra(tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (16, 16))).save(tmp_path / "a.heic")
    program = (
        "import sys; sys.modules['pillow_heif'] = None\n"
        "from nearkin.data.images.resizing import load_pixels; load_pixels(sys.argv[1], (8, 8))"
    )
    ran = subprocess.run([sys.executable, "-c", program, tmp_path / "a.heic"], capture_output=True)
    assert b'pip install ".[heic]"' in ran.stderr


def test_the_pixel_limit_is_above_phones_and_needs_no_decoding(tmp_path):
    Image.new("1", (16320, 12240), 1).save(tmp_path / "phone.png")
    content = (tmp_path / "phone.png").read_bytes()
    with open_image(tmp_path / "phone.png") as image:
        assert image.width == 16320
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + content[24:29]
    (tmp_path / "bomb.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(InputError, match="exceed the limit of 400,000,000"):
        load_pixels(tmp_path / "bomb.png", (8, 8))


def test_sixteen_bit_public_files_have_the_right_greys(public_data):
    root = public_data("image-formats.tar") / "pngsuite/png"
    for file in root.glob("*0g16.png"):
        with Image.open(file) as image:
            deep, clear = np.asarray(image), image.info.get("transparency")
        expected = np.where(deep == clear, 255, deep / 257)
        assert np.abs(load_pixels(file, deep.shape)[..., 0] - expected).max() <= 1, file.name


@pytest.fixture
def shards(beetles, tmp_path):
    catalog = read_catalog(beetles)
    for number in range(2):
        with tarfile.open(tmp_path / f"part-{number:02d}.tar", "w") as shard:
            for row in range(120 * number, 120 * (number + 1)):
                label = catalog.labels[row]
                sidecar = (
                    (".cls", f"{label}\n") if number else (".json", json.dumps({"label": label}))
                )
                members = {
                    ".jpg": (beetles / catalog.paths[row]).read_bytes(),
                    sidecar[0]: sidecar[1].encode(),
                }
                for suffix, content in members.items():
                    member = tarfile.TarInfo(f"./{row:03d}{suffix}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
    return tmp_path


def test_shards_are_the_same_data_as_folders(shards, beetles, trained, tmp_path_factory):
    listed = read_together(sorted(shards.iterdir()), "all")
    assert (
        list(read_catalog(shards))
        == list(read_catalog(shards / "part-{00..01}.tar"))
        == list(listed)
    )
    assert listed[120][:2] == ("part-01.tar/120.jpg", "beetle-0020")
    assert nearkin.evaluate(trained, shards) == nearkin.evaluate(trained, beetles)
    run = tmp_path_factory.mktemp("run")
    assert nearkin.train(sorted(shards.iterdir()), run, **TINY, steps=2)["finished"]
    (shards / "part-00.tar").write_bytes((shards / "part-00.tar").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"part-00\.tar is not a whole"):
        read_catalog(shards)


@pytest.fixture
def damaged(beetles, tmp_path):
    data = shutil.copytree(beetles, tmp_path / "data")
    (data / "beetle-0000/=cut.jpg").write_bytes((data / "beetle-0000/00.jpg").read_bytes()[:700])
    (data / "beetle-0030/empty.png").touch()
    (data / "beetle-0039/gone.png").symlink_to("nowhere")
    return data


def test_every_command_skips_unreadable_images(damaged, beetles, trained, tmp_path):
    nearkin.embed(trained, beetles, tmp_path / "clean")
    assert nearkin.embed(trained, damaged, tmp_path / "embed", processes=2)["count"] == 240
    assert rows(tmp_path / "embed/items.csv") == rows(tmp_path / "clean/items.csv")
    clean, found = (np.load(tmp_path / name / "embeddings.npy") for name in ("clean", "embed"))
    assert found == pytest.approx(clean, abs=1e-4)
    skipped = rows(tmp_path / "embed/skipped.csv")
    assert [reason[:17] for _, reason in skipped] == [
        "image file is tru",
        "the file is empty",
        "No such file or d",
    ]

    metrics = nearkin.evaluate(trained, damaged)
    assert list(metrics.pop("skipped_images")) == [path for path, _ in skipped]
    assert flat(metrics) == pytest.approx(flat(nearkin.evaluate(trained, beetles)))
    assert len(nearkin.search(trained, damaged, damaged / "beetle-0030")["queries"]) == 6
    assert nearkin.audit(trained, damaged, tmp_path / "audit")["images"] == 240
    for name, data in (("run", damaged), ("clean-run", beetles)):
        nearkin.train(data, tmp_path / name, **TINY, steps=3, holdout=0)
    assert nearkin.load(tmp_path / "run").space_id == nearkin.load(tmp_path / "clean-run").space_id
    assert rows(tmp_path / "run/skipped.csv") == rows(tmp_path / "audit/skipped.csv") == skipped
    nearkin.embed(trained, beetles, tmp_path / "embed")
    assert not (tmp_path / "embed/skipped.csv").exists()


def look_on_one_rank(model, data, out):
    if rank() == 0:
        return len(nearkin.search(model, data, data)["queries"]), nearkin.audit(model, data, out)[
            "images"
        ]
    return None


def test_one_rank_may_search_and_audit_alone(damaged, trained, tmp_path):
    assert on_ranks(2, look_on_one_rank, trained, damaged, tmp_path / "out")[0] == (240, 240)


@pytest.mark.parametrize(
    ("good", "bad", "stops"), [(1, 10, False), (0, 1, True), (208, 11, True), (209, 11, False)]
)
def test_how_many_may_be_unreadable(good, bad, stops, beetles, trained, tmp_path):
    paths = [*sorted(beetles.glob("*/*.jpg"))[:good], *(f"{n}.png" for n in range(bad))]
    (tmp_path / "t.csv").write_text("\n".join(map(str, ["path", *paths])))
    if stops:
        with pytest.raises(InputError, match=r"0\.png \(No such file"):
            nearkin.embed(trained, tmp_path / "t.csv", tmp_path / "out")
    else:
        assert nearkin.embed(trained, tmp_path / "t.csv", tmp_path / "out")["skipped"] == bad
