"""Tracks of zebrafish: their quality, speed and memory, and what they are worth as labels.

python tracking.py DATA/zebrafish DETECTOR tracks labels speed memory --keep runs/
"""

import argparse
import csv
import itertools
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

import nearkin
from harness import add_keep, isolated, peak_gb, print_row, runs_folder
from nearkin.data.catalog import Catalog, Record
from nearkin.data.csv_files import write_csv
from nearkin.data.images.video import Video
from nearkin.detection.detections import ious
from nearkin.detection.opening import open_detector
from nearkin.detection.tracking import follow
from nearkin.detection.tracking.tracks import by_frame

RATE = 25
TRAINING = {"recipe": "quick", "size": 64, "augment": "any-rotation", "epochs": 8, "holdout": 0}
MOT_COLUMNS = ("frame", "track", "x", "y", "w", "h")


def video_at(path):
    return Video(Catalog.of_files(path.parent, [Record(path.name)]).image(0))


def write_video(path, images):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "18", "preset": "veryfast"})
        for number, image in enumerate(images):
            if not number:
                stream.width, stream.height = image.size
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def training_video(fish, folder):
    """The training frames as a video, and their tracks as rows of the MOT format."""
    files = sorted((fish / "train").iterdir())
    with (fish / "train.csv").open() as table:
        truth = [
            [files.index(fish / row["path"]) + 1, row["label"][4:], *(row[side] for side in "xywh")]
            for row in csv.DictReader(table)
        ]
    images = (Image.open(file).convert("RGB") for file in files)
    return write_video(folder / "train.mp4", images), np.array(truth, float)


def test_video(fish, folder):
    return fish / "test.mp4", np.loadtxt(fish / "test-gt.txt", delimiter=",")


def scores_of(rows, truth):
    """HOTA and IDF1 in percent, by trackeval. Rows begin with frame, track, x, y, w and h."""
    from trackeval.metrics import HOTA, Identity

    frames = range(1, int(truth[:, 0].max()) + 1)
    data, boxes = {"num_timesteps": len(frames)}, {}
    for side, own in (("gt", truth), ("tracker", np.array(rows, float))):
        names, ids = np.unique(own[:, 1], return_inverse=True)
        data[f"{side}_ids"] = [ids[own[:, 0] == frame] for frame in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(names), len(own)
        boxes[side] = [own[own[:, 0] == frame, 2:6] for frame in frames]
    data["similarity_scores"] = list(map(ious, boxes["gt"], boxes["tracker"]))
    identity = Identity({"PRINT_CONFIG": False}).eval_sequence(data)
    return 100 * HOTA().eval_sequence(data)["HOTA"].mean(), 100 * identity["IDF1"]


def rows_of(tracks):
    return [(frame, track, *box) for frame, track, box, _ in by_frame(tracks)]


def print_scores(name, rows, truth):
    tracks = len({row[1] for row in rows})
    print_row(name, *(f"{score:.1f}" for score in scores_of(rows, truth)), tracks)


class Recording:
    """A detector that keeps what it has found, so that another tracker gets the very same."""

    def __init__(self, detector):
        self.detector, self.threshold, self.found = detector, detector.threshold, []

    def detect(self, images, threshold):
        (found,) = self.detector.detect(images, threshold=0.05)
        self.found.append(found)
        return [found.scoring_at_least(threshold)]


def byte_track(detections, **settings):
    import supervision
    from trackers import ByteTrackTracker

    tracker, rows = ByteTrackTracker(frame_rate=RATE, **settings), []
    for frame, found in enumerate(detections, start=1):
        corners = np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]])
        tracked = tracker.update(supervision.Detections(corners, confidence=found.scores))
        for (x, y, right, bottom), track in zip(tracked.xyxy, tracked.tracker_id, strict=True):
            if track >= 0:
                rows.append((frame, track, x, y, right - x, bottom - y))
    return rows


def compare_trackers(arguments, folder):
    video, truth = (training_video if arguments.on == "train" else test_video)(
        arguments.fish, folder
    )
    recording = Recording(open_detector(arguments.detector))
    print_row("Tracker", "HOTA", "IDF1", "Tracks")
    print_scores("nearkin", rows_of(follow(video_at(video), recording)), truth)
    sure = recording.threshold
    plain = {"track_activation_threshold": sure, "high_conf_det_threshold": sure}
    print_scores("ByteTrack at the same threshold", byte_track(recording.found, **plain), truth)
    tried = [
        byte_track(
            [found.scoring_at_least(weakest) for found in recording.found],
            track_activation_threshold=high,
            high_conf_det_threshold=high,
            minimum_iou_threshold=overlap,
            minimum_consecutive_frames=1,
        )
        for weakest, high, overlap in itertools.product((0.1, sure), (sure, 0.6), (0.01, 0.1, 0.2))
    ]
    best = max(tried, key=lambda rows: scores_of(rows, truth)[1])
    print_scores(f"ByteTrack, the best of {len(tried)} settings on this video", best, truth)


def model_from_tracks(arguments, folder):
    """Trained on the training frames as a video, without their labels."""
    if not (folder / "tracks.onnx").exists():
        video, _ = training_video(arguments.fish, folder)
        nearkin.detect(arguments.detector, video, folder / "tracks.csv")
        nearkin.train(folder / "tracks.csv", folder / "tracks", columns="label=track", **TRAINING)
        nearkin.export(folder / "tracks", folder / "tracks.onnx")
    return folder / "tracks.onnx"


def measure_labels(arguments, folder):
    """Each true box of the test video searches those of the other stretches of time."""
    video, truth = test_video(arguments.fish, folder)
    rows = ((video.resolve(), *row) for row in truth[:, :6].tolist())
    write_csv(folder / "test.csv", ("path", *MOT_COLUMNS), rows)
    models = {
        "ResNet-18 as it is": nearkin.load("timm:resnet18.a1_in1k", size=TRAINING["size"]),
        "Trained on tracks": model_from_tracks(arguments, folder),
    }
    print_row("Model", "Recall@1", "mAP")
    for name, model in models.items():
        found = nearkin.evaluate(model, folder / "test.csv", columns="label=track")
        print_row(name, *(f"{100 * found[metric]:.1f}" for metric in ("recall_at_1", "map")))


def gallery_of(arguments, folder):
    if not (folder / "gallery").exists():
        model = model_from_tracks(arguments, folder)
        gallery = nearkin.Gallery.create(folder / "gallery", model, detector=arguments.detector)
        gallery.add(arguments.fish / "train.csv")
    return nearkin.Gallery.open(folder / "gallery")


def measure_speed(arguments, folder):
    """Frames a second of CPU time."""
    video, truth = test_video(arguments.fish, folder)
    gallery = gallery_of(arguments, folder)
    gallery.identify(next(video_at(video).frames()).picture("RGB"))  # opens both models
    started = time.process_time()
    for frame in video_at(video).frames():
        gallery.identify(frame.picture("RGB"))
    every_frame, started = time.process_time() - started, time.process_time()
    gallery.identify(video, mot=folder / "tracks.txt")
    as_video = time.process_time() - started
    print_row("Way", "Frames a second", "HOTA", "IDF1")
    for name, seconds, rows in (
        (
            "Every frame",
            every_frame,
            rows_of(follow(video_at(video), open_detector(arguments.detector))),
        ),
        ("As a video", as_video, np.loadtxt(folder / "tracks.txt", delimiter=",")),
    ):
        scores = (f"{score:.2f}" for score in scores_of(rows, truth))
        print_row(name, f"{frame.number / seconds:.1f}", *scores)
    print(f"{every_frame / as_video:.2f} times as fast")


def peak_of_identifying(gallery, video):
    return len(nearkin.Gallery.open(gallery).identify(video)), peak_gb()


def measure_memory(arguments, folder):
    """The test video forwards and backwards in turn, so that no fish jumps."""
    images = [frame.picture("RGB") for frame in video_at(arguments.fish / "test.mp4").frames()]
    gallery = gallery_of(arguments, folder).folder
    print_row("Frames", "Tracks", "Peak MB")
    for times in (1, 10):
        turns = (images[:: -1 if turn % 2 else 1] for turn in range(times))
        video = write_video(folder / f"{times}.mp4", itertools.chain.from_iterable(turns))
        tracks, peak = isolated(peak_of_identifying, gallery, video)
        print_row(times * len(images), tracks, f"{1000 * peak:.0f}")


PARTS = {
    "tracks": compare_trackers,
    "labels": measure_labels,
    "speed": measure_speed,
    "memory": measure_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fish", type=Path)
    parser.add_argument("detector", type=Path, help="Trained on the training frames.")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--on", choices=("train", "test"), default="test", help="For `tracks`.")
    add_keep(parser)
    arguments = parser.parse_args()
    with runs_folder(arguments.keep) as folder:
        for part in arguments.parts:
            PARTS[part](arguments, folder)
