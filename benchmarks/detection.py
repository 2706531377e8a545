"""Finding things in whole frames, and naming them.

    python detection.py DATA boxes names strangers [--keep DIR] [--steps N] [-- FLAGS OF train]

DATA holds snacks/ and zebrafish/. Runs take the defaults but for these flags, and are kept in DIR.
"""

import argparse
import csv
import io
import resource
import subprocess
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import av
import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import nearkin
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.detection.detections import Detections
from nearkin.detection.detector import WEAKEST_SCORE
from nearkin.detection.opening import open_detector
from nearkin.detection.scoring import FALSE, Matches, average_precision

SNACK_TESTS = ("test", "test-glass")


def trained(command: str, table: Path, run: Path, *flags: str) -> float:
    """Run the command unless that is done, and return its CPU minutes."""
    noted = run.with_suffix(".minutes")
    if not noted.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        arguments = [sys.executable, "-m", "nearkin", command, table, "--out", run, *flags]
        subprocess.run(arguments, check=True, stdout=sys.stderr)
        noted.write_text(str((sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / 60))
    return float(noted.read_text())


def read_rows(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def snack_frames(snacks: Path, part: str) -> dict[Path, list[dict[str, str]]]:
    """Every frame of the part's folder, also an empty one, with its rows."""
    frames = {path: [] for path in sorted((snacks / part).glob("*.jpg"))}
    for row in read_rows(snacks / f"{part}.csv"):
        frames[snacks / row["path"]].append(row)
    return frames


def as_boxes(boxes: list) -> np.ndarray:
    return np.array(boxes, np.float32).reshape(-1, 4)


def boxes_of(rows: list[dict[str, str]]) -> np.ndarray:
    return as_boxes([[row[side] for side in "xywh"] for row in rows])


def fish_frames(zebrafish: Path) -> list[tuple[Image.Image, np.ndarray]]:
    boxes = defaultdict(list)
    for row in np.loadtxt(zebrafish / "test-gt.txt", delimiter=","):
        boxes[int(row[0])].append(row[2:6])
    with av.open(zebrafish / "test.mp4") as video:
        frames = enumerate(video.decode(video=0), start=1)
        return [(frame.to_image(), as_boxes(boxes[number])) for number, frame in frames]


def coco_ap50(frames: list[Matches]) -> float:
    def as_coco(boxes_of_frames: list[list[dict]]) -> COCO:
        rows = [{**box, "image_id": n} for n, own in enumerate(boxes_of_frames) for box in own]
        for number, row in enumerate(rows, start=1):
            row.update(id=number, category_id=1, iscrowd=0, area=row["bbox"][2] * row["bbox"][3])
        coco = COCO()
        images = [{"id": number} for number in range(len(frames))]
        coco.dataset = {"images": images, "annotations": rows, "categories": [{"id": 1}]}
        coco.createIndex()
        return coco

    true = [[{"bbox": box} for box in each.things.tolist()] for each in frames]
    pairs = [zip(x.found.boxes.tolist(), x.found.scores.tolist(), strict=True) for x in frames]
    found = [[{"bbox": box, "score": score} for box, score in each] for each in pairs]
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(as_coco(true), as_coco(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return float(scorer.stats[1])


def boxes(data: Path, runs: Path) -> None:
    tests = {
        ("snacks", part): [
            (Image.open(path), boxes_of(rows))
            for path, rows in snack_frames(data / "snacks", part).items()
        ]
        for part in SNACK_TESTS
    }
    tests["zebrafish", "test.mp4"] = fish_frames(data / "zebrafish")
    print_row("Frames", "AP50", "By pycocotools", "Found", "False boxes a frame", "CPU minutes")
    for (name, part), frames in tests.items():
        run = runs / f"{name}-detector"
        minutes = trained("train-detector", data / name / "train.csv", run)
        detector = open_detector(run)
        found = detector.detect((image for image, _ in frames), threshold=WEAKEST_SCORE)
        ranked = [Matches.of(each, things) for each, (_, things) in zip(found, frames, strict=True)]
        counted = [each.scoring_at_least(detector.threshold) for each in ranked]
        missed = sum(len(each.missed) for each in counted)
        print_row(
            f"{name} {part}",
            f"{100 * average_precision(ranked):.2f}",
            f"{100 * coco_ap50(ranked):.2f}",
            f"{1 - missed / sum(len(things) for _, things in frames):.1%}",
            f"{np.mean([len(each.false) for each in counted]):.2f}",
            f"{minutes:.1f}",
        )


def enrolled(table: Path, model: Path, detector: Path) -> nearkin.Gallery:
    folder = model.with_name(f"{model.name}-with-{detector.name}")
    if folder.exists():
        return nearkin.Gallery.open(folder)
    gallery = nearkin.Gallery.create(folder, model, detector=detector)
    gallery.add(table)
    return gallery


def answers_by_thing(gallery: nearkin.Gallery, snacks: Path, part: str) -> tuple[list, list, int]:
    """Each thing's label with its answer or None, the answers for false boxes, and the frames."""
    frames = snack_frames(snacks, part)
    by_photo = defaultdict(list)
    for answer in gallery.identify(list(frames), repeats=True):
        by_photo[answer["photo"]].append(answer)
    things, false = [], []
    for photo, rows in enumerate(frames.values()):
        answers = by_photo[photo]
        scores = np.array([each["detection_score"] for each in answers], np.float32)
        found = Detections(as_boxes([each["box"] for each in answers]), scores)
        owners = Matches.of(found, boxes_of(rows)).owners.tolist()
        own = dict(zip(owners, answers, strict=True))
        things += [(row["label"], own.get(index)) for index, row in enumerate(rows)]
        false += [each for each, owner in zip(answers, owners, strict=True) if owner == FALSE]
    return things, false, len(frames)


def share(conditions) -> str:
    conditions = list(map(bool, conditions))
    return f"{np.mean(conditions):.1%} ({sum(conditions)} of {len(conditions)})"


def right_first(things: list) -> str:
    return share(answer and answer["candidates"][0]["label"] == label for label, answer in things)


def name_for(model: str, flags: list[str]) -> str:
    return "-".join([model, *(flag.strip("-").replace(".", "") for flag in flags)])


def names(data: Path, runs: Path, flags: list[str]) -> None:
    table, model = data / "snacks/train.csv", runs / name_for("snacks-model", flags)
    trained("train-detector", table, runs / "snacks-detector")
    minutes = trained("train", table, model, *flags)
    gallery = enrolled(table, model, runs / "snacks-detector")
    print_row("Frames", "Found", "Found and right first", "Named right", "CPU minutes")
    for part in SNACK_TESTS:
        things, _, _ = answers_by_thing(gallery, data / "snacks", part)
        print_row(
            part,
            share(answer for _, answer in things),
            right_first(things),
            share(answer and answer["label"] == label for label, answer in things),
            f"{minutes:.1f}",
        )


def strangers(data: Path, runs: Path, flags: list[str], steps: str | None) -> None:
    """Five products are unknown to the detector, to the embedding model and to the gallery."""
    snacks = data / "snacks"
    rows = read_rows(snacks / "train.csv")
    products = sorted({row["label"] for row in rows})
    five = np.random.default_rng(0).choice(products, 5, replace=False).tolist()
    print("Strangers:", ", ".join(five))
    table = runs / "fourteen.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        known = (row for row in rows if row["label"] not in five)
        writer.writerows({**row, "path": (snacks / row["path"]).absolute()} for row in known)
    length = ["--steps", steps] if steps else []
    detector = runs / name_for("fourteen-detector", length)
    ignoring = "--ignore-labels", ",".join(five)
    trained("train-detector", snacks / "train.csv", detector, *ignoring, *length)
    model = runs / name_for("fourteen-model", flags)
    trained("train", table, model, *flags)
    gallery = enrolled(table, model, detector)
    for rate in (0.01, 0.05):
        info = gallery.calibrate(false_accept_rate=rate)
        things, false, frames = answers_by_thing(gallery, snacks, "test-glass")
        new = [answer for label, answer in things if label in five]
        known = [(label, answer) for label, answer in things if label not in five]
        print(f"At {rate:.0%}, on the basis of {info['threshold_basis']}. {info['warning'] or ''}")
        print_row("Strangers found", share(new))
        print_row("Of those, named", share(answer["label"] for answer in new if answer))
        print_row("Others right first", right_first(known))
        print_row("Others named right", share(a and a["label"] == label for label, a in known))
        print_row("Others named wrong", share(a and a["label"] not in (None, x) for x, a in known))
        print_row("False boxes a frame", f"{len(false) / frames:.2f}")
        print_row("Of those, named", share(answer["label"] for answer in false))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=("boxes", "names", "strangers"))
    parser.add_argument("--steps", help="Of the detector that ignores five products.")
    add_keep(parser)
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:own])
    print_hardware()
    with runs_folder(arguments.keep) as runs:
        data, flags = arguments.data, sys.argv[own + 1 :]
        if "boxes" in arguments.parts:
            boxes(data, runs)
        if "names" in arguments.parts:
            names(data, runs, flags)
        if "strangers" in arguments.parts:
            strangers(data, runs, flags, arguments.steps)


if __name__ == "__main__":
    main()
