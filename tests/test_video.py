"""Reading videos, following things through them, and their tables as DATA."""

import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment

import nearkin
from nearkin import InputError
from nearkin.data.catalog import Record
from nearkin.data.images import video as video_module
from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.readers import read_catalog, read_listing
from nearkin.data.readers.options import ReadOptions
from nearkin.data.storage import spool
from nearkin.detection.detections import ious
from nearkin.detection.opening import open_detector
from nearkin.detection.tracking import SECONDS_BETWEEN_LOOKS, follow
from nearkin.detection.tracking.assignment import cheapest_pairs
from nearkin.detection.tracking.pixels import match_pixels
from small_detectors import rectangle_detector, scene
from small_videos import (
    SIDE,
    SIZE,
    difference,
    moving,
    scenes,
    video_at,
    write_lossless,
    write_video,
)
from stored_galleries import MODEL

RED, BLUE = (220, 30, 30), (20, 40, 200)
FRAMES = 40
RIGHTWARDS = moving(RED, (4, 10), (3, 0), range(1, FRAMES + 1))
LEFTWARDS = moving(BLUE, (120, 70), (-2, 0), range(7, 31))
PICTURES = scenes(FRAMES, RIGHTWARDS, LEFTWARDS)


def shown(catalog, row):
    with open_image(catalog.image(row)) as image:
        return image.convert("RGB")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return open_detector(rectangle_detector(tmp_path_factory.mktemp("detector") / "model.onnx"))


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4", PICTURES, movflags="faststart")


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv", "a.ts", "a.h264", "a.avi"])
def test_a_whole_video_gives_every_frame_and_no_warning(tmp_path, name, messages):
    path = write_video(tmp_path / name, PICTURES, codec="mpeg4" if "avi" in name else "libx264")
    frames = list(video_at(path).frames())
    assert [frame.number for frame in frames] == list(range(1, FRAMES + 1))
    assert (np.diff([frame.seconds for frame in frames]) > 0).all()
    assert max(difference(f.picture("RGB"), PICTURES[f.number - 1]) for f in frames) < 3
    assert not messages


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_frames_are_turned_as_a_player_turns_them(tmp_path, turn, mirrored):
    path = write_video(tmp_path / "phone.mov", PICTURES[10:12], turn=turn, mirrored=mirrored)
    upright = PICTURES[10].rotate(turn, expand=True)
    upright = upright.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else upright
    assert difference(next(video_at(path).frames()).picture("RGB"), upright) < 2


def test_a_varying_rate_neither_repeats_frames_nor_breaks_a_track(tmp_path, detector):
    kept = [1, 2, 3, 4, 5, 6, 7, 8, 20, 21, 22, 34, 35, 36]
    times = [40 * (number - 1) for number in kept]
    path = write_video(tmp_path / "phone.mp4", [scenes(n, RIGHTWARDS)[-1] for n in kept], times)
    assert [round(1000 * frame.seconds) for frame in video_at(path).frames()] == times
    (track,) = follow(video_at(path), detector)
    assert track.frames.tolist() == list(range(1, len(kept) + 1))


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.gif"])
def test_a_video_that_was_cut_short_gives_its_first_frames_and_a_warning(tmp_path, name, messages):
    path = tmp_path / name
    if name.endswith("gif"):
        PICTURES[0].save(path, save_all=True, append_images=PICTURES[1:])
    else:
        write_video(path, PICTURES, **({"movflags": "faststart"} if "mp4" in name else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = list(video_at(path).frames())
    assert 10 < len(frames) < FRAMES
    assert difference(frames[9].picture("RGB"), PICTURES[9]) < 2
    assert sum(f"{name} is damaged" in message for message in messages) == 1


def test_frames_after_a_damaged_stretch_keep_their_numbers(clip, messages):
    content = bytearray(clip.read_bytes())
    middle = len(content) * 3 // 5
    content[middle : middle + 400] = bytes(400)
    clip.write_bytes(content)
    *_, last = video_at(clip).frames()
    assert last.number == FRAMES
    assert difference(last.picture("RGB"), PICTURES[-1]) < 2
    assert any("some frames are broken" in message for message in messages)


@pytest.mark.parametrize("content", [b"", b"words", b"ffconcat version 1.0\nfile clip.mp4\n"])
def test_a_file_that_is_no_video_is_refused_and_leads_to_no_other(clip, content, monkeypatch):
    monkeypatch.chdir(clip.parent)
    (path := clip.with_name("other.mp4")).write_bytes(content)
    with pytest.raises(Unreadable, match=r"Cannot read the video other\.mp4: .*(empty|format)"):
        list(video_at(path).frames())


def test_without_the_extra_a_video_says_how_to_get_it(clip, monkeypatch):
    monkeypatch.setattr(video_module, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[video\]"):
        nearkin.inspect(clip)


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "tiff"])
def test_an_animation_that_is_taken_as_a_photo_is_warned_of(tmp_path, suffix, messages):
    path = tmp_path / f"{tmp_path.name}.{suffix}"
    PICTURES[0].save(path, save_all=True, append_images=PICTURES[1:3])
    PICTURES[0].save(still := tmp_path / f"still.{suffix}")
    vectors = nearkin.load(MODEL).embed([path, still])
    assert vectors[0] @ vectors[1] > 0.99
    assert [path.name in message for message in messages if "several frames" in message] == [True]


def test_a_video_is_data_and_so_is_a_folder_of_them(clip, tmp_path):
    catalog = read_catalog(clip)
    assert list(catalog.paths) == [f"clip.mp4/{number}" for number in range(1, FRAMES + 1)]
    for label in ("ann", "bob"):
        (tmp_path / "herd" / label).mkdir(parents=True)
        write_video(tmp_path / "herd" / label / "walk.mp4", PICTURES[:5])
    herd = read_catalog(tmp_path / "herd")
    assert (len(herd), herd[7].label, herd[7].group) == (10, "bob", "bob/walk.mp4")
    assert difference(shown(herd, 7), PICTURES[2]) < 2
    PICTURES[0].save(tmp_path / "herd/ann/photo.jpg")
    assert read_listing(tmp_path / "herd").remarks.ignored == [
        "the videos ann/walk.mp4, bob/walk.mp4"
    ]


@pytest.fixture
def table(clip):
    rows = [
        f"clip.mp4,{','.join(map(str, box))},0.9,{frame},{track}"
        for track, path in enumerate((RIGHTWARDS, LEFTWARDS), start=1)
        for frame, (_, box) in path.items()
    ]
    clip.with_suffix(".csv").write_text("\n".join(["path,x,y,w,h,score,frame,track", *rows]))
    return clip.with_suffix(".csv")


@pytest.mark.parametrize("room", [10**9, 20_000])
def test_a_tables_boxes_are_read_in_any_order(table, monkeypatch, room):
    monkeypatch.setattr(spool, "MOST_BYTES", room)
    catalog = read_catalog(table)
    colours = [RED] * len(RIGHTWARDS) + [BLUE] * len(LEFTWARDS)
    for row in np.random.default_rng(0).permutation(len(catalog))[:20]:
        assert difference(shown(catalog, row), Image.new("RGB", (SIDE, SIDE), colours[row])) < 8
    assert difference(shown(pickle.loads(pickle.dumps(catalog)), 5), shown(catalog, 5)) == 0


def test_a_track_is_a_group_or_else_a_label_whose_groups_are_stretches(table):
    assert read_catalog(table).groups.names.tolist() == ["clip.mp4 #1", "clip.mp4 #2"]
    catalog = read_catalog(table, options=ReadOptions.parse(columns="label=track"))
    assert catalog.labels.counts().tolist() == [len(RIGHTWARDS), len(LEFTWARDS)]
    groups = catalog.groups.codes
    assert groups[:FRAMES].tolist() == [frame // 10 for frame in range(FRAMES)]
    assert groups[FRAMES:].tolist() == [(frame - 1) // 10 for frame in LEFTWARDS]


def test_a_frame_past_the_end_is_skipped_and_one_from_0_is_refused(table, tmp_path):
    table.write_text(table.read_text() + "\nclip.mp4,0,0,9,9,0.9,99,1")
    nearkin.embed(MODEL, table, tmp_path / "out")
    assert f"clip.mp4/99,the video ends at frame {FRAMES}" in (
        (tmp_path / "out/skipped.csv").read_text()
    )
    table.write_text("path,frame\nclip.mp4,0")
    with pytest.raises(InputError, match="line 2 has the frame 0"):
        read_catalog(table)


def test_beside_stills_the_columns_frame_and_track_mean_nothing(tmp_path):
    PICTURES[0].save(tmp_path / "a.png")
    (tmp_path / "stills.csv").write_text("path,label,frame,track\na.png,ann,0,4\n")
    assert list(read_catalog(tmp_path / "stills.csv")) == [Record("a.png", "ann")]


@pytest.mark.parametrize("seed", range(30))
def test_pairs_cost_as_little_as_scipys(seed):
    random = np.random.default_rng(seed)
    costs, most = random.uniform(0, 1, random.integers(1, 9, 2)).round(1), random.uniform(0.1, 1.2)
    pairs = cheapest_pairs(costs, most)
    gains = (costs - most).clip(max=0)
    assert all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    assert sum(gains[pair] for pair in pairs) == pytest.approx(
        gains[linear_sum_assignment(gains)].sum()
    )


@pytest.mark.parametrize(("corner", "shift"), [((60, 40), (7, -4)), ((0, 88), (5, -3))])
def test_pixels_are_found_again_to_within_one(corner, shift):
    moved = np.add(corner, shift).tolist()
    before, after = (
        scene(SIZE, [(BLUE, (*at, SIDE, SIDE))]).convert("L") for at in (corner, moved)
    )
    sides = np.full(2, float(SIDE))
    match = match_pixels(before, after, corner + sides / 2, sides, np.zeros(2))
    assert np.abs(match.shift - shift).max() < 1
    assert match.likeness > 0.9


@pytest.mark.parametrize("seconds", [0, SECONDS_BETWEEN_LOOKS])
def test_each_thing_has_one_track_with_a_box_in_each_of_its_frames(clip, detector, seconds):
    tracks = follow(video_at(clip), detector, seconds_between_looks=seconds)
    for track, truth in zip(tracks, (RIGHTWARDS, LEFTWARDS), strict=True):
        assert track.frames.tolist() == list(truth)
        boxes = np.array([box for _, box in truth.values()], np.float32)
        assert ious(track.found.boxes, boxes).diagonal().min() > 0.8


def test_things_that_swap_places_unseen_keep_their_tracks_by_their_looks(tmp_path, detector):
    before, after = range(1, 11), range(50, 61)
    paths = [
        moving(RED, (30, 40), (0, 0), before) | moving(RED, (80, 40), (0, 0), after),
        moving(BLUE, (80, 40), (0, 0), before) | moving(BLUE, (30, 40), (0, 0), after),
    ]
    tracks = follow(video_at(write_video(tmp_path / "a.mp4", scenes(60, *paths))), detector)
    assert [track.frames.tolist() for track in tracks] == [[*before, *after]] * 2
    assert [round(track.found.box(-1)[0], -1) for track in tracks] == [80, 30]


@pytest.mark.parametrize(("milliseconds", "tracks"), [(40, 0), (2000, 1)])
def test_a_doubtful_thing_that_is_seen_once_counts_only_in_a_time_lapse(
    tmp_path, detector, milliseconds, tracks
):
    pictures = scenes(3, moving(RED, (30, 40), (0, 0), [2]))
    clip = write_video(tmp_path / "a.mp4", pictures, range(0, 3 * milliseconds, milliseconds))
    assert len(follow(video_at(clip), detector, threshold=0.85)) == tracks


def test_another_thing_in_the_same_place_is_another_track(tmp_path, detector):
    paths = moving(RED, (30, 40), (0, 0), range(1, 9)), moving(BLUE, (30, 40), (0, 0), range(9, 21))
    tracks = follow(video_at(write_video(tmp_path / "a.mp4", scenes(20, *paths))), detector)
    assert [track.frames.tolist() for track in tracks] == list(map(list, paths))


@pytest.mark.parametrize("name", ["walk.mp4", "walk.gif", "walk.webp"])
def test_what_detect_writes_for_videos_and_photos_is_data(tmp_path, detector, name):
    (folder := tmp_path / "day").mkdir()
    pictures = PICTURES[4:10]
    if name.endswith("mp4"):
        write_video(folder / name, pictures)
    else:
        pictures[0].save(folder / name, save_all=True, append_images=pictures[1:], lossless=True)
    PICTURES[0].save(folder / "still.png")
    (folder / "broken.mov").write_bytes(b"no video")
    done = nearkin.detect(detector, folder, tmp_path / "found.csv")
    assert (done["images"], done["boxes"], [*done["skipped_images"]]) == (7, 11, ["broken.mov"])
    header, still, first, *_ = (tmp_path / "found.csv").read_text().splitlines()
    assert (header, still[-2:], first[-4:]) == ("path,x,y,w,h,score,frame,track", ",,", ",1,1")
    catalog = read_catalog(tmp_path / "found.csv")
    assert catalog.groups.counts().tolist() == [6, 4]
    for row, record in enumerate(catalog):
        colour = BLUE if record.group.endswith("#2") else RED
        assert shown(catalog, row).getpixel((SIDE // 2, SIDE // 2)) == pytest.approx(colour, abs=9)


def test_between_two_looks_a_box_follows_a_thing_that_turns_and_turns_back(tmp_path, detector):
    boxes = [(60, 46, 44, 28), (64, 42, 36, 34), (64, 42, 36, 34), (60, 46, 44, 28)]
    clip = write_lossless(tmp_path / "a.mp4", [scene(SIZE, [(BLUE, box)]) for box in boxes])
    (track,) = follow(video_at(clip), detector, seconds_between_looks=1)
    assert np.abs(track.found.boxes - boxes).max() < 1.5
