import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from nearkin import InputError
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import load_pixels
from nearkin.data.images.statistics import image_statistics
from nearkin.data.readers import read_catalog
from nearkin.data.transforms.augment import PRESETS, Augmentation, as_float


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def test_images_decode_as_a_viewer_shows_them(tmp_path):
    Image.fromarray(np.full((8, 8), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (8, 8)).save(tmp_path / "clear.png")
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "print.tif")
    found = [
        load_pixels(tmp_path / n, (8, 8))[0, 0].tolist()
        for n in ("deep.png", "clear.png", "print.tif")
    ]
    assert found == [[128] * 3, [255] * 3, [255, 0, 0]]
    (tmp_path / "cut.png").write_bytes((tmp_path / "deep.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"cut\.png"):
        load_pixels(tmp_path / "cut.png", (8, 8))


def test_the_resize_rules_are_these_pillow_calls():
    image = Image.fromarray(noise(50, 100, 3))
    for rule, box in (("stretch", None), ("center-80", (10, 5, 90, 45))):
        expected = image.resize((12, 16), Image.Resampling.BILINEAR, box)
        assert (load_pixels(image, (16, 12), rule) == np.asarray(expected)).all()


def test_public_image_files(public_data):
    root = public_data("image-formats.tar")
    assert len([load_pixels(file, (8, 8)) for file in root.glob("pngsuite/**/*.png")]) == 161
    turned = [
        load_pixels(root / f"exif-orientation/Portrait/Portrait_{n}.jpg", (48, 32))
        for n in range(1, 9)
    ]
    assert all(np.abs(each.astype(int) - turned[0]).mean() < 3 for each in turned)


def test_the_cache_keeps_to_its_budget():
    decoded = []
    cache = ImageCache(lambda i: decoded.append(i) or np.full((2, 2, 3), i), 5, (2, 2), 3 * 12 + 5)
    for _ in range(2):
        assert cache.read([4, 0, 1, 2, 3])[0][:, 0, 0, 0].tolist() == [4, 0, 1, 2, 3]
    assert decoded[5:] == [4, 3]


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_prefetching_keeps_the_order(workers):
    assert list(prefetched(str, range(20), workers)) == list(map(str, range(20)))


@pytest.mark.parametrize("name", PRESETS)
def test_a_view_depends_only_on_its_key_and_place(name):
    augment, size = PRESETS[name], (24, 16)
    pixels = torch.from_numpy(noise(9, *augment.source_size(size), 3))
    whole = augment(pixels, size, range(9), 0, 5)
    parts = [augment(pixels[a:b], size, range(a, b), 0, 5) for a, b in [(0, 4), (4, 4), (4, 9)]]
    torch.testing.assert_close(torch.cat(parts), whole)
    assert whole.shape == (9, 3, *size)
    assert 0 <= whole.min() <= whole.max() <= 1 + 1e-6
    assert torch.equal(augment(pixels, size, range(9), 0, 6), whole) == (name == "none")


@pytest.mark.parametrize(("name", "flipped"), [("drawings", 0), ("photos", 0.5), ("people", 0.5)])
def test_which_presets_flip(name, flipped):
    ramp = torch.arange(0, 256, 8, dtype=torch.uint8)[None, None, :, None].expand(200, 32, 32, 3)
    views = PRESETS[name](ramp, (32, 32), range(200), 0)
    share = (views[..., :16].mean((1, 2, 3)) > views[..., 16:].mean((1, 2, 3))).float().mean()
    assert share == pytest.approx(flipped, rel=0.25)


def test_random_erasing():
    pixels = torch.from_numpy(noise(300, 40, 20, 3))
    changed = (Augmentation(erase=0.5)(pixels, (40, 20), range(300), 0) != as_float(pixels)).any(1)
    areas = changed.float().mean((1, 2))
    assert 0.4 < (areas > 0).float().mean() < 0.6
    assert 0.25 < areas.max() < 0.4
    assert torch.equal(changed, changed.any(2, keepdim=True) & changed.any(1, keepdim=True))


def draw(kind, random):
    image = Image.new("RGB", (64, 160) if kind == "people" else (96, 96), "white")
    if kind == "drawings":
        ImageDraw.Draw(image).line(random.integers(10, 86, 8).tolist(), "blue", 3)
    elif kind == "people":
        image.paste(Image.fromarray(noise(160, 64, 3)))
    else:
        ImageDraw.Draw(image).ellipse((18, 33, 78, 63), "brown")
        image = image.rotate(
            random.uniform(0, 360 if kind == "any-rotation" else 9), fillcolor="white"
        )
    return image


@pytest.mark.parametrize("kind", ["photos", "drawings", "people", "any-rotation"])
def test_auto_looks_at_the_images(kind, tmp_path):
    random = np.random.default_rng(0)
    for index in range(80):
        draw(kind, random).save(tmp_path / f"{index}.png")
    assert image_statistics(read_catalog(tmp_path)).augment == kind


def test_thin_stripes_on_a_mottled_ground_are_not_a_drawing(tmp_path):
    random = np.random.default_rng(0)
    for index in range(20):
        bush = Image.fromarray(random.integers(90, 150, (96, 96, 3), np.uint8))
        ImageDraw.Draw(bush).line(random.integers(10, 86, 8).tolist(), "white", 3)
        bush.save(tmp_path / f"{index}.png")
    assert image_statistics(read_catalog(tmp_path)).augment == "photos"


def test_auto_on_real_photos(public_data):
    assert (
        image_statistics(read_catalog(public_data("grocery.tar") / "grocery", "train")).augment
        == "photos"
    )
