"""Training a detector, and detecting in photos. Video is in test_video.py."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from PIL import Image, ImageColor
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import generalized_box_iou, nms

import nearkin
from helpers import TINY, losses, plan_run, python
from nearkin import InputError
from nearkin.data.frame_holdout import hold_out_frames
from nearkin.data.frames import Frames
from nearkin.data.images.resizing import load_pixels
from nearkin.data.readers import read_catalog
from nearkin.data.transforms.backgrounds import cut_out
from nearkin.data.transforms.boxed import VariedCrops, lie_any_way_round
from nearkin.detection.detections import Detections, ious, without_repeats
from nearkin.detection.detector import Detector
from nearkin.detection.framing import Framing
from nearkin.detection.onnx_detector import read_detector
from nearkin.detection.opening import open_detector
from nearkin.detection.scenes import Scenes
from nearkin.detection.scoring import Matches, average_precision, choose_threshold
from nearkin.losses.boxes import box_losses, generalised_iou
from nearkin.seeds import generator
from small_detectors import GREY, rectangle_detector, scene

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"backbone": "test_resnet", "weights": "none", "precision": "fp32", "device": "cpu"}
COLOURS = ("red", "blue", "yellow", "lime")


def write_rows(table, header, rows):
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return table


def read_rows(table):
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


def random_things(random):
    """Up to four rectangles in a frame of 96 × 96, each in a quarter of its own."""
    things = []
    for quarter in random.permutation(4)[: random.integers(1, 5)].tolist():
        width, height = random.integers(18, 38, 2).tolist()
        x = 48 * (quarter % 2) + int(random.integers(4, 44 - width))
        y = 48 * (quarter // 2) + int(random.integers(4, 44 - height))
        things.append((COLOURS[random.integers(4)], (x, y, width, height)))
    return things


def write_frames(folder, count, video_of=lambda number: ""):
    folder.mkdir(exist_ok=True)
    rows = []
    for number in range(count):
        things = random_things(generator("frame", number))
        scene((96, 96), things).save(folder / f"{number}.png")
        rows += [(f"{number}.png", colour, *box, video_of(number)) for colour, box in things]
    return write_rows(folder / "boxes.csv", "path,label,x,y,w,h,video", rows)


@pytest.fixture(scope="module")
def frames(made_once):
    return made_once("frames", lambda folder: write_frames(folder, 40)) / "boxes.csv"


@pytest.fixture(scope="module")
def learned(made_once, frames, tmp_path_factory):
    def train(run):
        nearkin.train_detector(frames, run, steps=100, collages=0.1, **SMALL)

    return shutil.copytree(made_once("detector", train), tmp_path_factory.mktemp("copy") / "run")


@pytest.fixture
def rectangles(tmp_path):
    return rectangle_detector(tmp_path / "rectangles.onnx")


def random_boxes(random, count):
    starts, sides = random.integers(0, 60, (count, 2)), random.integers(8, 40, (count, 2))
    return np.hstack([starts, sides]).astype(np.float32) + random.random((count, 4), np.float32)


def as_corners(boxes):
    return torch.from_numpy(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))


@pytest.mark.parametrize("seed", range(5))
def test_ap50_equals_pycocotools(seed):
    random = generator(seed)
    matches, true, guessed = [], [], []
    for image in range(12):
        things, ignored = (random_boxes(random, random.integers(most)) for most in (7, 2))
        near = np.vstack([things, things, ignored])
        near += random.normal(0, 2, near.shape).clip(-5, 5)
        boxes = random.permutation(np.vstack([near, random_boxes(random, 3)]))[2:]
        scores = np.sort(random.integers(1, 20, len(boxes)) / 20)[::-1].astype(np.float32)
        matches.append(Matches.of(Detections(boxes, scores), things, ignored))
        of_image = {"image_id": image, "category_id": 1, "area": 1}
        for is_crowd, own in enumerate((things, ignored)):
            true += [{**of_image, "bbox": box, "iscrowd": is_crowd} for box in own.tolist()]
        pairs = zip(boxes.tolist(), scores.tolist(), strict=True)
        guessed += [{**of_image, "bbox": box, "score": score} for box, score in pairs]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(12)],
        "categories": [{"id": 1}],
        "annotations": [{**each, "id": number} for number, each in enumerate(true, 1)],
    }
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(guessed), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert 0.1 < scorer.stats[1] < 0.9
    assert average_precision(matches) == pytest.approx(scorer.stats[1], abs=1e-9)


def test_the_threshold_lies_low_in_the_gap_between_false_and_right_boxes():
    things = np.array([[0, 0, 9, 9], [20, 0, 9, 9]], np.float32)
    boxes = np.vstack([things, things + np.float32([0, 50, 0, 0])])
    found = Detections(boxes, np.float32([0.9, 0.805, 0.395, 0.1]))
    assert choose_threshold([Matches.of(found, things)]) == pytest.approx(0.5)


def test_suppression_and_generalised_iou_equal_torchvisions():
    random = generator("boxes")
    boxes, scores = random_boxes(random, 200), random.random(200, np.float32)
    corners = as_corners(boxes)
    kept = nms(corners, torch.from_numpy(scores), 0.4).numpy()
    assert np.array_equal(without_repeats(Detections(boxes, scores), 0.4, 200).boxes, boxes[kept])
    expected = generalized_box_iou(corners, corners)
    assert torch.allclose(generalised_iou(corners[:, None], corners[None]), expected, atol=1e-5)


def test_an_ignored_region_teaches_nothing_and_an_empty_view_teaches_the_background():
    centres = torch.cartesian_prod(*[torch.arange(4.0, 64, 8)] * 2)
    logits = torch.zeros(2, 64, requires_grad=True)
    corners = torch.cat([centres - 5, centres + 5], 1).expand(2, -1, -1)
    things = torch.tensor([[[4.0, 4, 20, 20]], [[0, 0, 0, 0]]])
    ignored = torch.tensor([[[32.0, 32, 64, 64]], [[0, 0, 0, 0]]])
    sums = box_losses(logits, corners, centres, things, ignored)
    sums.scores.backward()
    assert sums.things == pytest.approx(1)
    assert torch.equal(logits.grad[0] == 0, (centres > 32).all(1))
    assert centres[logits.grad[0] < 0].tolist() == [[12, 12]]
    assert (logits.grad[1] > 0).all()


def test_views_keep_their_boxes_on_their_things(frames):
    """The things are of pure colours, and a frame's background is grey."""
    listed = Frames.of(read_catalog(frames), ["blue"])
    views = Scenes(listed, Framing(192**2, 2, 32), (64, 64), 1e9, seed=0)
    boxes = 0
    for number in range(60):
        image, things, ignored = views.window(number % len(listed), generator(number))
        is_coloured = np.ptp(np.asarray(image), axis=2) > 128
        is_explained = np.zeros_like(is_coloured)
        for x, y, width, height in np.vstack([things, ignored]).round().astype(int):
            is_explained[max(0, y - 1) : y + height + 1, max(0, x - 1) : x + width + 1] = True
        assert not (is_coloured & ~is_explained).any()
        for x, y, width, height in things.round().astype(int):
            assert is_coloured[y : y + height, x : x + width].mean() > 0.85
            assert image.getpixel((x + width // 2, y + height // 2)) != (0, 0, 255)
            boxes += 1
        image, things, _ = views.collage(generator(number))
        for x, y, width, height in things.astype(int):
            middle = image.getpixel((x + width // 2, y + height // 2))
            assert set(middle) == {0, 255}
    assert boxes > 20


def test_a_cut_out_leaves_the_background_and_keeps_holes_of_its_colour():
    xs, ys = np.meshgrid(range(80), range(80))
    distances = np.hypot(xs - 40, ys - 40)
    pixels = np.where(((distances < 30) & (distances > 5))[..., None], (200, 0, 0), GREY)
    alpha = np.asarray(cut_out(Image.fromarray(pixels.astype(np.uint8)), (10, 10, 70, 70)))[..., 3]
    assert alpha[distances[10:70, 10:70] < 26].min() == 255
    assert alpha[distances[10:70, 10:70] > 32].max() == 0


def test_the_last_stretch_of_one_video_is_held_out_after_a_gap(frames):
    training, held_out, kind = hold_out_frames(Frames.of(read_catalog(frames)), 0.25, seed=0)
    assert kind == "time"
    assert list(training.catalog.paths) == [f"{number}.png" for number in range(28)]
    assert list(held_out.catalog.paths) == [f"{number}.png" for number in range(30, 40)]


@pytest.mark.parametrize("seed", range(3))
def test_whole_videos_are_held_out(seed, tmp_path):
    table = write_frames(tmp_path, 20, video_of=lambda number: f"v{number % 5}")
    training, held_out, kind = hold_out_frames(Frames.of(read_catalog(table)), 0.3, seed)
    assert (kind, len(training), len(held_out)) == ("groups", 12, 8)
    assert set(training.catalog.groups.names).isdisjoint(held_out.catalog.groups.names)


def test_a_track_does_not_pass_for_a_video(tmp_path):
    rows = []
    for clip in range(4):
        first, *rest = (scene((32, 32), [("red", (x, 0, 9, 9))]) for x in range(6))
        first.save(tmp_path / f"{clip}.gif", save_all=True, append_images=rest)
        rows += [(f"{clip}.gif", x + 1, x // 2, x, 0, 9, 9) for x in range(6)]
    table = write_rows(tmp_path / "t.csv", "path,frame,track,x,y,w,h", rows)
    _, held_out, kind = hold_out_frames(Frames.of(read_catalog(table)), 0.2, seed=0)
    assert (kind, len(held_out)) == ("groups", 6)
    assert len({path.partition("/")[0] for path in held_out.catalog.paths}) == 1


def test_frames_without_boxes_are_background_unless_a_label_says_otherwise(tmp_path, messages):
    write_frames(tmp_path, 4)
    rows = [
        ("0.png", "a", 0.25, 0.5, 0.5, 0.25),
        ("0.png", "a", 90, -4, 20, 20),
        ("0.png", "a", 200, 0, 20, 20),
        ("1.png", "", "", "", "", ""),
        ("2.png", "b", "", "", "", ""),
    ]
    listed = Frames.of(read_catalog(write_rows(tmp_path / "t.csv", "path,label,x,y,w,h", rows)))
    listed = listed.within(listed.read_sizes())
    assert list(listed.catalog.paths) == ["0.png", "1.png"]
    assert [each.tolist() for each in listed.things] == [[[24, 48, 48, 24], [90, 0, 6, 16]], []]
    assert sum("Leaving out" in message for message in messages) == 2


def test_an_exports_empty_frames_and_a_folder_of_backgrounds_train(tmp_path):
    write_frames(tmp_path / "export", 3).unlink()
    write_frames(tmp_path / "backgrounds", 2).unlink()
    export = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(3)],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [9, 9, 30, 30]}],
    }
    (tmp_path / "export/coco.json").write_text(json.dumps(export))
    data = [tmp_path / "export", tmp_path / "backgrounds"]
    summary = nearkin.train_detector(data, tmp_path / "run", holdout=0, stop_after=1, **SMALL)
    notes = json.loads((tmp_path / "run/run.json").read_text())["notes"]
    assert notes[0] == "Training on 1 thing in 5 frames; 4 are empty."
    assert (summary["finished"], summary["step"]) == (False, 1)
    with pytest.raises(InputError, match="to the end"):
        open_detector(tmp_path / "run")


def test_a_detector_learns_from_random_weights_and_finds_a_new_colour(learned, frames):
    summary = nearkin.train_detector(frames, learned)  # finished, so this only reads it
    assert summary["finished"] and summary["held_out"] == "time"
    assert summary["metrics"]["ap50"] > 0.85
    detector = open_detector(learned / "model.onnx")
    assert detector.threshold == summary["threshold"]
    things = [("magenta", (20, 30, 90, 80)), ("red", (250, 90, 70, 90))]
    found, nothing = detector.detect([scene((384, 220), things), scene((96, 96))])
    assert len(nothing) == 0
    assert (ious(np.float32([box for _, box in things]), found.boxes[:2]).max(1) > 0.5).all()


def test_the_report_draws_the_boxes_on_the_frames(learned, browser):
    page = browser.new_page()
    page.goto(nearkin.report(learned).as_uri())
    assert "finds" in page.locator(".verdict").inner_text()
    picture = page.locator(".frame img").first.bounding_box()
    box = page.locator(".frame").first.locator("div").first.bounding_box()
    assert picture["x"] <= box["x"] < box["x"] + box["width"] <= picture["x"] + picture["width"] + 1
    assert 0.1 < box["height"] / picture["height"] < 0.6


def test_a_resumed_run_takes_the_same_steps_and_refuses_moved_boxes(tmp_path):
    table = write_frames(tmp_path / "frames", 8)
    settings = {**SMALL, "steps": 20, "log_every": 1}
    nearkin.train_detector(table, tmp_path / "straight", stop_after=4, **settings)
    nearkin.train_detector(table, tmp_path / "run", stop_after=2, **settings)
    nearkin.train_detector(table, tmp_path / "run", stop_after=4, workers=0, log_every=1)
    assert losses(tmp_path / "run") == losses(tmp_path / "straight")
    table.write_text(table.read_text() + "3.png,red,1,1,9,9,\n")
    with pytest.raises(InputError, match=r"changed since.*3\.png"):
        nearkin.train_detector(table, tmp_path / "run")


def test_training_goes_on_from_an_earlier_detector(learned, frames, tmp_path):
    settings = {"weights": learned, "collages": 0, "stop_after": 1}
    nearkin.train_detector(frames, tmp_path / "run", **settings)
    assert losses(tmp_path / "run")[0] < 0.6 * losses(learned)[0]


@pytest.mark.slow
def test_two_processes_take_the_same_steps_as_one(frames, tmp_path):
    for count in (1, 2):
        run = tmp_path / str(count)
        nearkin.train_detector(frames, run, processes=count, stop_after=3, log_every=1, **SMALL)
    assert losses(tmp_path / "2") == pytest.approx(losses(tmp_path / "1"), rel=1e-3)


@pytest.mark.slow
def test_a_vision_transformer_takes_frames_of_any_shape(frames, tmp_path):
    settings = {**SMALL, "backbone": "test_vit", "steps": 2, "holdout": 0}
    summary = nearkin.train_detector(frames, tmp_path / "run", **settings)
    assert summary["metrics"] is None
    (found,) = open_detector(tmp_path / "run").detect([scene((300, 50))], threshold=1e-4)
    assert len(found) and (found.boxes[:, :2] + found.boxes[:, 2:] <= (300.01, 50.01)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": "box=none"}, "has no boxes"),
        ({"ignore_labels": "rde"}, "Did you mean red"),
        ({"ignore_labels": COLOURS}, "0 boxes that it can use"),
        ({"weights": "elsewhere"}, "or a run of `nearkin train-detector`"),
        ({"tune": "lora"}, "cannot use --tune lora"),
    ],
)
def test_bad_input_is_refused_before_there_is_a_folder(settings, message, frames, tmp_path):
    with pytest.raises(InputError, match=message):
        nearkin.train_detector(frames, tmp_path / "run", **SMALL | settings)
    assert not (tmp_path / "run").exists()


def test_a_detector_is_not_taken_for_a_model_nor_the_reverse(learned, frames, tmp_path):
    (checkpoint,) = learned.glob("checkpoints/step-*")
    for detector in (learned, learned / "model.onnx", checkpoint):
        with pytest.raises(InputError, match="is a detector"):
            nearkin.load(detector)
    with pytest.raises(InputError, match="is a detector"):
        nearkin.export(learned, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="is a detector"):
        nearkin.train(frames, tmp_path / "run", weights=learned)
    names = ("run", "float32.onnx", "run/model.safetensors")
    for model in (*(FIXTURES / "version-4" / name for name in names), "timm:resnet18"):
        with pytest.raises(InputError, match="is an embedding model"):
            nearkin.detect(model, frames)


def test_a_damaged_or_later_detector_file_is_refused(rectangles):
    content = rectangles.read_bytes()
    with pytest.raises(InputError, match="damaged"):
        read_detector(content[: len(content) // 2], "it")
    for key, value, message in [("threshold", "0.1", "checksum"), ("format_version", "2", "Upgr")]:
        model = onnx.load_model_from_string(content)
        next(each for each in model.metadata_props if each.key == key).value = value
        with pytest.raises(InputError, match=message):
            read_detector(model.SerializeToString(), "it")


def test_version_1_of_a_detector_opens_and_its_stopped_run_resumes(tmp_path):
    stored = shutil.copytree(FIXTURES / "detector-1", tmp_path / "stored")
    expected = json.loads((stored / "expected.json").read_text())
    found = nearkin.detect(stored / "run", stored / "frames/0.png")["results"]
    assert found == [pytest.approx(row, abs=0.11) for row in expected["results"]]
    assert "The detector finds" in nearkin.report(stored / "run").read_text("utf-8")
    table = stored / "frames/boxes.csv"
    nearkin.train_detector(table, stored / "stopped", stop_after=4, log_every=1)
    assert losses(stored / "stopped") == pytest.approx(expected["losses"], rel=2e-2)


def test_tiles_find_each_thing_once_and_whole(tmp_path):
    framing = Framing(area=10**6, tile=128, overlap=50)
    detector = open_detector(rectangle_detector(tmp_path / "tiled.onnx", framing))
    boxes = [(x, y, 36, 20) for x in range(4, 380, 47) for y in range(5, 270, 31)]
    (found,) = detector.detect([scene((420, 300), [("red", box) for box in boxes])])
    assert len(framing.tiles(300, 420)) == 20
    assert sorted(map(tuple, found.boxes.tolist())) == boxes


@pytest.mark.parametrize(
    ("part", "whole", "side", "expected"),
    [(0.5, 0.9, 64, [192]), (0.95, 0.9, 64, [40]), (0.5, 0.9, 20, [40]), (0.1, 0.9, 64, [])],
)
def test_a_close_up_replaces_only_less_sure_parts_of_a_large_thing(part, whole, side, expected):
    class Scripted(Detector):
        framing, threshold = Framing(192**2, 1, 32, overlap=100, close_up=64**2), 0.3
        onnx_content = None

        def propose(self, pixels):
            if pixels.shape == (96, 96, 3):
                return np.float32([[16, 16, side, side]]), np.float32([whole])
            return np.float32([[10, 10, 40, 40]]), np.float32([part])

    (found,) = Scripted().detect([scene((192, 192))])
    assert found.boxes[:, 2].tolist() == expected


def test_the_table_is_data_wherever_it_is_written(rectangles, tmp_path):
    photos = tmp_path / "photos"
    for label in ("red", "blue"):
        (photos / label).mkdir(parents=True)
    scene((320, 240), [("red", (20, 30, 60, 80))]).save(photos / "red/=1+1.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = scene((240, 320), [("blue", (100, 200, 120, 50))])
    upright.transpose(Image.Transpose.ROTATE_90).save(photos / "blue/turned.png", exif=exif)
    scene((320, 240)).save(photos / "blue/empty.png")
    (photos / "blue/bad.png").write_text("not an image")
    table = tmp_path / "elsewhere/boxes.csv"
    printed = python("-m", "nearkin", "detect", rectangles, photos, "--out", table, "--json").stdout
    result = json.loads(printed)
    assert (result["images"], result["boxes"], result["empty"]) == (3, 2, ["blue/empty.png"])
    assert list(result["skipped_images"]) == ["blue/bad.png"]
    assert list(read_rows(table)[0]) == ["path", "x", "y", "w", "h", "score", "label"]
    catalog = read_catalog(table)
    assert catalog.boxes.tolist() == [[100, 200, 120, 50], [20, 30, 60, 80]]
    for index, record in enumerate(catalog):
        assert (load_pixels(catalog.image(index), (4, 4)) == ImageColor.getrgb(record.label)).all()


def test_each_frame_of_a_boxed_table_or_an_archive_is_looked_at_once(rectangles, frames, tmp_path):
    with tarfile.open(tmp_path / "frames.tar", "w") as archive:
        for path in frames.parent.glob("*.png"):
            archive.add(path, path.name)
    true = sorted(read_catalog(frames).boxes.tolist())
    for data in (frames, tmp_path / "frames.tar"):
        nearkin.detect(rectangles, data, tmp_path / "out/found.csv")
        catalog = read_catalog(tmp_path / "out/found.csv")
        assert sorted(catalog.boxes.tolist()) == true
        assert load_pixels(catalog.image(0), (2, 2)).max() == 255


def test_a_frame_with_nothing_in_it_gives_no_rows(rectangles, tmp_path):
    sizes = [(64, 64), (1, 1), (3000, 2)]
    assert nearkin.detect(rectangles, [scene(size) for size in sizes])["results"] == []
    scene((64, 64)).save(tmp_path / "empty.png")
    nearkin.detect(rectangles, tmp_path / "empty.png", tmp_path / "found.csv")
    assert (tmp_path / "found.csv").read_text() == "path,x,y,w,h,score\n"


def test_detect_refuses_what_would_lose_data_or_find_nothing(rectangles, frames, tmp_path):
    before = frames.read_bytes()
    for out, threshold, message in [
        (frames, None, "would be lost"),
        (tmp_path, None, "must be a CSV file"),
        (None, 50, "--threshold"),
    ]:
        with pytest.raises(InputError, match=message):
            nearkin.detect(rectangles, frames, out, threshold=threshold)
    assert frames.read_bytes() == before


def save_transformers_detector(kind, folder):
    torch.manual_seed(0)
    small = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5}
    small |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])
    vit = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit |= {"intermediate_size": 16, "image_size": [64, 64], "num_detection_tokens": 5}
    options = vit if kind == "yolos" else {**small, "backbone_config": resnet}
    config = transformers.AutoConfig.for_model(kind, **options)
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    processor = {"size": {"shortest_edge": 64, "longest_edge": 128}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model, transformers.AutoImageProcessor.from_pretrained(folder)


@pytest.mark.parametrize("kind", ["detr", "conditional_detr"])
def test_a_transformers_detector_gives_its_own_boxes(kind, tmp_path):
    model, processor = save_transformers_detector(kind, tmp_path)
    image = scene((96, 64), random_things(generator(0)))
    with pytest.raises(InputError, match="not an image encoder"):
        nearkin.load(tmp_path, size=64)
    output = model(**processor(images=image, return_tensors="pt"))
    (own,) = processor.post_process_object_detection(output, 0, [(64, 96)])
    (found,) = open_detector(tmp_path, "cpu").detect([image], threshold=1e-6)
    surest = own["scores"].argmax()
    assert found.scores[0] == pytest.approx(own["scores"][surest].item(), abs=1e-4)
    inside = own["boxes"][surest].detach().clamp(min=0).minimum(torch.tensor([96, 64] * 2))
    assert torch.allclose(as_corners(found.boxes)[0], inside, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["detr", "yolos"])
def test_a_transformers_detector_becomes_one_onnx_file(kind, tmp_path):
    save_transformers_detector(kind, tmp_path)
    original = open_detector(tmp_path, "cpu")
    kept = read_detector(original.onnx_content(), "it")
    for size in [(96, 64), (70, 200)]:
        pixels = kept.framing.scaled(scene(size, random_things(generator(0))))
        for ours, theirs in zip(kept.propose(pixels), original.propose(pixels), strict=True):
            assert ours == pytest.approx(theirs, abs=0.01)


def test_boxed_crops_move_their_edges_and_change_their_background(tmp_path):
    scene((100, 100), [("red", (30, 30, 40, 40))]).save(tmp_path / "a.png")
    rows = [("a.png", "a", 25, 25, 50, 50), ("a.png", "b", 0.25, 0.25, 0.5, 0.5)]
    catalog = read_catalog(write_rows(tmp_path / "t.csv", "path,label,x,y,w,h", rows))
    _, crops = VariedCrops(catalog, (40, 40), 1e6, 0.5, seed=0).read([0, 1] * 20, range(40), 0)
    assert (crops[:, 12:28, 12:28] == (255, 0, 0)).all()
    assert 10 < (crops[:, 0, 0] == GREY).all(1).sum() < 30
    widths = (crops[:, 20] == (255, 0, 0)).all(2).sum(1)
    assert widths.min() < 28 < 30 < widths.max()


def test_only_things_that_lie_both_ways_are_turned(tmp_path):
    def are_turned(*sides):
        rows = [("a.png", label, 0, 0, width, height) for label, width, height in sides]
        table = write_rows(tmp_path / "t.csv", "path,label,x,y,w,h", rows)
        return lie_any_way_round(read_catalog(table))

    scene((9, 9)).save(tmp_path / "a.png")
    assert are_turned(("a", 40, 20), ("a", 20, 40), ("b", 30, 30))
    assert not are_turned(("a", 40, 20), ("a", 30, 29), ("b", 20, 40))


def test_only_new_runs_on_boxes_get_other_backgrounds(frames, beetles, tmp_path):
    assert plan_run(beetles, **TINY).setup.augmentation.backgrounds == 0
    settings = {**TINY, "holdout": 0, "steps": 9, "log_every": 1}
    for name, share in [("new", None), ("plain", 0), ("old", 0)]:
        steps = 1 if name == "old" else 2
        nearkin.train(frames, tmp_path / name, backgrounds=share, stop_after=steps, **settings)
    config = tmp_path / "old/config.toml"  # as a release without the setting wrote it
    config.write_text(config.read_text().replace("backgrounds = 0.0\n", ""))
    nearkin.train(frames, tmp_path / "old", stop_after=2, log_every=1)
    assert losses(tmp_path / "old") == losses(tmp_path / "plain") != losses(tmp_path / "new")
