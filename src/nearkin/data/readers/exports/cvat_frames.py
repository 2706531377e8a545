"""Which extracted image is which frame of a CVAT task. Its tracks give only numbers."""

import re
from collections.abc import Collection
from xml.etree.ElementTree import Element

from nearkin.data.readers.exports.annotations import Export, Frame
from nearkin.data.readers.exports.locating import IMAGE_FOLDER, images_by_folder, numbered
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.suffixes import folder_of, stem_of

_OWN_NAME = re.compile(r"frame_\d{6}")


def video_frames(
    tree: Tree, export: Export, root: Element, task_id: str, subset: str, drawn: Collection[int]
) -> dict[int, Frame]:
    """Add one task's frames to the export, and return them by number."""
    tasks = root.findall("meta/project/tasks/task") or root.findall("meta/*[size]")
    task = next((each for each in tasks if task_id in ("", each.findtext("id"))), Element("task"))
    video = task.findtext("name") or task.findtext("source") or task.findtext("id") or task_id
    if sum(each.findtext("name") == video for each in tasks) > 1:
        video = f"{video}-{task_id}"
    before = tasks[: tasks.index(task)] if task in tasks else []
    listed = _listed(task, sum(_listed(each, 0).stop for each in before))
    if not all(number in listed for number in drawn):  # only some projects number frames through
        listed = _listed(task, 0)
    names = [subset, video, stem_of(task.findtext("source") or video)]
    paths = _paths(_images(tree, export, names, is_alone=len(tasks) <= 1), listed, drawn)
    if paths is None:
        raise NotUnderstood(
            f"{tree.root / export.files[0]} is CVAT's XML of tracks, and its frames are not there. "
            "Export it with the images, or extract them as images/frame_000000.png, from 0."
        )
    width, height = (
        task.findtext(f"original_size/{side}") or root.findtext(f"meta/original_size/{side}")
        for side in ("width", "height")
    )
    part = read_part_name(subset).part
    return {
        number: export.add(Frame(path, (width, height), part, video, {"video": video}))
        for number, path in paths.items()
    }


def _listed(task: Element, offset: int) -> range:
    step = re.search(r"step=(\d+)", task.findtext("frame_filter") or "")
    stride = int(step[1]) if step else 1
    start = offset + int(task.findtext("start_frame") or 0)
    return range(start, start + stride * int(task.findtext("size") or 0), stride)


def _images(tree: Tree, export: Export, names: list[str], is_alone: bool) -> list[str]:
    """Those of the folder that is named after the subset or the video, or else the obvious one."""
    folders = images_by_folder(tree)
    home = folder_of(export.files[0]) if tree.image_root == tree.root else ""
    near = [folder for folder in folders if folder.startswith(home)] or list(folders)
    steps = {folder: folder.removeprefix(home).split("/")[:-1] for folder in near}
    named = ([f for f in near if name in steps[f]] for name in [*names, stem_of(export.files[0])])
    usual = [f for f in near if steps[f] and all(map(IMAGE_FOLDER.fullmatch, steps[f]))]
    chosen = next(
        (each for each in (*named, usual, near if is_alone else []) if len(each) == 1), None
    )
    return folders[chosen[0]] if chosen else []


def _paths(images: list[str], listed: range, drawn: Collection[int]) -> dict[int, str] | None:
    """None unless it is certain. CVAT names frames from 0, and ffmpeg from 1."""
    by_number = numbered(images)
    are_its_own = all(_OWN_NAME.fullmatch(stem_of(image)) for image in images)
    first = listed.start if listed else 0
    if len(images) == len(listed) and not all(number in by_number for number in listed):
        paths = dict(zip(listed, list(by_number.values()) or sorted(images), strict=True))
        return paths if images and paths.keys() >= set(drawn) else None
    if first not in by_number and not (are_its_own and by_number and min(by_number) != first + 1):
        return None
    folder = folder_of(images[0])
    numbers = sorted({*drawn, *(number for number in by_number if number in listed)})
    return {number: by_number.get(number, f"{folder}frame_{number:06}.png") for number in numbers}
