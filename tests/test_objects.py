"""A gallery that keeps a detector: whole photos and videos, enrolled and asked about."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import nearkin
import public_outputs
from nearkin import Gallery, InputError
from nearkin.cli import main
from nearkin.galleries.originals import in_memory
from small_detectors import rectangle_detector, scene
from small_videos import SIDE, SIZE, difference, moving, scenes, video_at, write_lossless
from stored_galleries import MODEL, SIMILAR_MODEL

LEFT, RIGHT = (10, 20, SIDE, SIDE), (100, 60, SIDE, SIDE)
FRAMES = 30


def patterned(seed, colour):
    """With no grey in it, which the detector would take for the ground."""
    cells = np.random.default_rng(seed).integers(0, 2, (4, 4, 1)) * 0.7 + 0.3
    pixels = (cells * colour).astype(np.uint8)
    return Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.NEAREST)


THINGS = {
    "ann": patterned(0, (255, 20, 20)),
    "bob": patterned(1, (20, 40, 255)),
    "cyd": patterned(2, (250, 250, 10)),
}
ANN, BOB, CYD = THINGS.values()
BOTH = scene(SIZE, [(ANN, LEFT), (BOB, RIGHT)])


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def run(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def named(results):
    return {tuple(each["box"]): each["label"] for each in results}


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return rectangle_detector(tmp_path_factory.mktemp("detector") / "model.onnx")


@pytest.fixture
def gallery(tmp_path, detector):
    made = Gallery.create(tmp_path / "gallery", MODEL, detector=detector)
    made.add(list(THINGS.values()), list(THINGS), whole=True)
    return made


def test_each_object_gets_the_answer_that_its_box_would(gallery):
    results = gallery.identify([scene(SIZE), BOTH])
    assert named(results) == {LEFT: "ann", RIGHT: "bob"}
    for result in results:
        assert (result.pop("photo"), result.pop("detection_score")) == (1, 0.9)
        (given,) = gallery.identify(BOTH, boxes=result["box"])
        assert (given["box"], given["label"]) == (result["box"], result["label"])
        assert given["score"] == pytest.approx(result["score"], abs=1e-5)


def test_a_turned_photo_has_its_boxes_in_upright_pixels(gallery, tmp_path):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    BOTH.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=tags)
    results = gallery.identify(tmp_path / "turned.png", draw=tmp_path / "drawn")
    assert named(results) == {LEFT: "ann", RIGHT: "bob"}
    assert min(each["score"] for each in results) > 0.999
    with Image.open(tmp_path / "drawn/turned.png") as drawn:
        assert (drawn.size, dict(drawn.getexif())) == (SIZE, {})


def test_surest_and_whole_give_one_answer_for_each_photo(gallery):
    photos = [BOTH, scene(SIZE), in_memory(png(BOTH), "given", RIGHT)]
    first, empty, given = gallery.identify(photos, surest=True)
    assert named([first]).items() <= {LEFT: "ann", RIGHT: "bob"}.items()
    assert (empty["reason"], empty["box"], empty["candidates"]) == ("nothing found", None, [])
    assert named([given]) == {RIGHT: "bob"}
    assert [each["box"] for each in gallery.identify([BOTH, ANN], whole=True)] == [None, None]


def test_a_name_is_given_once_in_a_photo_unless_labels_are_kinds(gallery):
    twins = scene(SIZE, [(ANN.point(lambda level: level * 0.95), LEFT), (ANN, RIGHT)])
    results = gallery.identify([twins, twins], threshold=0.5)
    assert [named(results[at : at + 2]) for at in (0, 2)] == [{LEFT: None, RIGHT: "ann"}] * 2
    assert {each["reason"] for each in results} == {None, "name taken"}
    assert named(gallery.identify(twins, threshold=0.5, repeats=True)) == {
        LEFT: "ann",
        RIGHT: "ann",
    }


def test_an_empty_photo_has_no_results_even_beside_an_unreadable_one(gallery, tmp_path, capsys):
    scene(SIZE).save(tmp_path / "empty.png")
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    assert run(capsys, "identify", gallery.folder, tmp_path / "empty.png")["results"] == []
    asked = nearkin.identify(gallery, [tmp_path / "empty.png", tmp_path / "broken.jpg"])
    assert [(each["photo"], each["reason"]) for each in asked["results"]] == [(1, "unreadable")]


def test_enrolling_crops_a_photo_and_lists_one_with_several_things(tmp_path, detector, capsys):
    photos = {"ann/one": scene(SIZE, [(ANN, LEFT)]), "ann/two": BOTH}
    photos["bob/far"] = scene(SIZE, [(CYD, (5, 5, 5, 5)), (CYD, (50, 50, 5, 5))])
    for name, photo in photos.items():
        (tmp_path / "herd" / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(tmp_path / f"herd/{name}.png")
    command = ["gallery", "add", tmp_path / "known", tmp_path / "herd", "--model", MODEL]
    done = run(capsys, *command, "--detector", own := shutil.copy(detector, tmp_path))
    assert (done["added"], done["detector"], done["uncropped"]) == (2, True, ["bob/far.png"])
    assert [(each["path"], sorted(map(tuple, each["boxes"]))) for each in done["crowded"]] == [
        ("ann/two.png", [LEFT, RIGHT])
    ]
    assert 'ann/two.png,"it holds 2 things' in (tmp_path / "known/skipped.csv").read_text()
    changes = len(Gallery.open(tmp_path / "known").history())
    assert run(capsys, *command, "--detector", own)["already_enrolled"] == 2
    assert len(Gallery.open(tmp_path / "known").history()) == changes

    (tmp_path / "model.onnx").unlink()
    Gallery.open(tmp_path / "known").copy(tmp_path / "copy")
    copy = Gallery.open(tmp_path / "copy")
    assert [item["box"] for item in copy.items()] == ["[10, 20, 32, 32]", ""]
    assert named(copy.identify(scene(SIZE, [(ANN, RIGHT)]))) == {RIGHT: "ann"}
    copy.add([], detector="none")
    assert [each["box"] for each in copy.identify(BOTH)] == [None]


@pytest.mark.parametrize("how", ["found", "boxes", "stored", "frame"])
def test_thumbnails_and_upgrades_see_the_crop_that_was_enrolled(tmp_path, detector, how):
    gallery = Gallery.create(tmp_path / "gallery", MODEL, detector=detector)
    alone = scene(SIZE, [(BOB, RIGHT)])
    if how == "frame":
        gallery.add(write_lossless(tmp_path / "bob.mp4", [alone]), "bob")
    elif how == "boxes":
        gallery.add(BOTH, "bob", boxes=RIGHT)
    else:
        gallery.add([png(alone) if how == "found" else in_memory(png(BOTH), "a", RIGHT)], "bob")
    assert difference(Image.open(io.BytesIO(gallery.thumbnail(0))), BOB) < 12
    gallery.upgrade(SIMILAR_MODEL, embed_again=True)
    cosines, _ = gallery.nearest(nearkin.load(SIMILAR_MODEL).embed([BOB]), 1)
    assert cosines[0, 0] > (0.99 if how == "frame" else 0.9999)


def test_every_thing_in_a_strangers_photo_is_a_stranger(gallery):
    strangers = [patterned(seed, (20, 255, 20)) for seed in (3, 4)]
    gallery.calibrate([scene(SIZE, zip(strangers, (LEFT, RIGHT), strict=True))])
    kept = gallery._backend.read(lambda view: view.vectors(view.strangers()))
    cosines = kept @ nearkin.load(MODEL).embed(strangers).T
    assert len(kept) == 2
    assert cosines.max(0).min() > 0.9999


def test_a_bad_detector_or_box_is_refused_before_anything_is_made(gallery, tmp_path):
    with pytest.raises(InputError, match="is an embedding model"):
        Gallery.create(tmp_path / "other", MODEL, detector=MODEL)
    assert not (tmp_path / "other").exists()
    for boxes in ([1, 2, 3], [LEFT, RIGHT], "left"):
        with pytest.raises(InputError, match="box"):
            gallery.identify(BOTH, boxes=boxes)


WALKS = (
    moving(ANN, (4, 10), (4, 0), range(1, 21)),
    moving(BOB, (120, 70), (-2, 0), range(7, FRAMES + 1)),
)


def test_each_track_gets_one_answer_a_drawing_and_lines_of_mot(gallery, tmp_path, capsys):
    clip = write_lossless(tmp_path / "yard.mp4", scenes(FRAMES, *WALKS))
    outputs = ["--draw", tmp_path / "drawn", "--mot", tmp_path / "tracks.txt", "--threshold", 0.9]
    results = run(capsys, "identify", gallery.folder, clip, *outputs)["results"]
    keys = ("track", "label", "first_frame", "last_frame")
    assert [tuple(map(each.get, keys)) for each in results] == [
        (1, "ann", 1, 20),
        (2, "bob", 7, 30),
    ]
    for result, walk in zip(results, WALKS, strict=True):
        assert result["box"] == pytest.approx(walk[result["frame"]][1], abs=2)
    lines = np.loadtxt(tmp_path / "tracks.txt", delimiter=",")
    truth = sorted((at, n, *box) for n, w in enumerate(WALKS, 1) for at, (_, box) in w.items())
    assert lines[:, :2].tolist() == [list(row[:2]) for row in truth]
    assert np.abs(lines[:, :6] - truth).max() < 3
    drawn = [frame.picture("RGB") for frame in video_at(tmp_path / "drawn/yard.mp4").frames()]
    x, y, *_ = WALKS[1][FRAMES][1]
    red, _, blue = drawn[-1].getpixel((x + 1, y - 2))
    assert (len(drawn), blue - red > 80) == (FRAMES, True)


def test_two_tracks_share_a_name_only_if_they_never_meet(gallery, tmp_path):
    paths = [
        moving(ANN, (4, 10), (0, 0), range(1, 11)),
        moving(ANN, (60, 10), (0, 0), range(1, 11)),
        moving(ANN, (120, 80), (0, 0), range(40, 46)),
    ]
    clip = write_lossless(tmp_path / "twins.mp4", scenes(45, *paths))
    first, second, later = (each["label"] for each in gallery.identify(clip, threshold=0.9))
    assert ({first, second}, later) == ({"ann", None}, "ann")
    assert [e["label"] for e in gallery.identify(clip, threshold=0.9, repeats=True)] == ["ann"] * 3


def test_a_folder_may_mix_photos_videos_and_animations(gallery, tmp_path):
    (folder := tmp_path / "day").mkdir()
    frames = scenes(FRAMES, WALKS[1])
    frames[0].save(folder / "a.gif", save_all=True, append_images=frames[1:], duration=40)
    scene(SIZE, [(CYD, LEFT)]).save(folder / "b.png")
    write_lossless(folder / "c.mkv", scenes(10, WALKS[0]))
    write_lossless(folder / "d.mp4", scenes(10))
    (folder / "e.mp4").write_bytes(b"no video")
    results = nearkin.identify(gallery, folder, threshold=0.9, draw=tmp_path / "drawn")["results"]
    assert [(each["path"], each["label"], each.get("track")) for each in results] == [
        ("a.gif", "bob", 1),
        ("b.png", "cyd", None),
        ("c.mkv", "ann", 1),
        ("e.mp4", None, None),
    ]
    drawn = sorted(path.name for path in (tmp_path / "drawn").iterdir())
    assert drawn == ["a.mp4", "b.png", "c.mp4", "d.mp4"]
    for outputs in ({"draw": folder}, {"mot": tmp_path / "tracks.txt"}):
        with pytest.raises(InputError, match=r"--draw|--mot"):
            gallery.identify(folder, **outputs)


def test_without_a_detector_a_video_is_one_track(gallery, tmp_path):
    clip = write_lossless(tmp_path / "close.mp4", [Image.new("RGB", BOB.size)] * 3 + [BOB] * 9)
    (result,) = gallery.identify(clip, whole=True, threshold=0.9)
    assert [result[key] for key in ("label", "box", "first_frame", "last_frame")] == [
        *("bob", None, 1, 12)
    ]


def test_an_upload_is_never_read_as_a_video(gallery, tmp_path):
    content = write_lossless(tmp_path / "a.mp4", [BOTH]).read_bytes()
    (result,) = gallery.identify([in_memory(content, "a.mp4")], skip_unreadable=True)
    assert result["error"] == "it is not an image in a known format"


def test_outputs_keep_their_keys(gallery, tmp_path, capsys, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)  # a skipped image's path is a key
    BOTH.save(photo := "both.png")
    clip = write_lossless(tmp_path / "both.mp4", [BOTH] * 2)
    printed = [
        ("identify objects", run(capsys, "identify", gallery.folder, photo, "--threshold", 0.9)),
        ("identify tracks", run(capsys, "identify", gallery.folder, clip, "--threshold", 0.9)),
        ("add crowded", run(capsys, "gallery", "add", gallery.folder, photo, "--label", "ann")),
    ]
    public_outputs.check("objects", printed, pin=pytestconfig.getoption("pin_outputs"))
