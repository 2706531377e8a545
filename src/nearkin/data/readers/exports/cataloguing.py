"""From the exports that were found in a tree to one catalog."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category, TextColumn
from nearkin.data.readers.exports.annotations import CATEGORY, Export, Frame
from nearkin.data.readers.exports.columns import FOLDER, Columns
from nearkin.data.readers.exports.locating import Finder, without_image_folders
from nearkin.data.readers.exports.sizes import check_sizes
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.layouts import Layout
from nearkin.data.readers.named_files import NamedFiles
from nearkin.data.readers.part_names import join_parts, stage_of
from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.suffixes import folder_of
from nearkin.wording import counted, some_of


def catalog_of(tree: Tree, exports: Sequence[Export]) -> Catalog:
    """A record for each mark. Paths start at the tree's root, or as a file that was given says."""
    finder = Finder(tree)
    starts = [finder.place(export) for export in exports if export.marks]
    used = _without_repeats(tree, [export for export in exports if export.marks])
    _say_what_is_read(tree, exports, used)
    frames = [frame for export in used for frame in export.frames]
    _add_folders_and_parts(tree, used, frames)
    _keep_videos_apart(used)
    check_sizes(tree, frames)
    marks = [mark for export in used for mark in export.marks]
    empty = [frame for frame in frames if frame.is_empty]
    folders_may_label = not tree.given or used[0].is_predicted
    name = str(tree.root / (used[0].files[0] if tree.given else ""))
    columns = Columns(name, marks, tree.options, tree.remarks, folders_may_label)
    root = tree.image_root
    catalog = Catalog.of_records(columns.records(empty), partial(NamedFiles, root), root)
    _say_what_labels(tree, columns)
    if tree.given and (start := starts[0]):
        own = (path.removeprefix(f"{start}/") for path in catalog.paths)
        catalog = replace(catalog, paths=TextColumn.of(own), root=root / start)
    if not empty:
        return catalog
    tree.remarks.notes.append(
        f"Listed as empty, and so used only by a detector: {counted(len(empty), 'frame')}."
    )
    frames_alone = catalog.take(np.arange(len(marks), len(catalog)))
    frames_alone = replace(frames_alone, labels=Category.blank(len(empty)), boxes=None)
    return replace(catalog.take(np.arange(len(marks))), empty_frames=frames_alone)


def _without_repeats(tree: Tree, exports: Sequence[Export]) -> list[Export]:
    """Of files about the same images, those that are parts, and then the fullest."""
    parts: dict[str, set[str]] = {}
    kept = set()
    for export in sorted(exports, key=lambda each: (not each.part, -len(each.marks))):
        before = (parts.get(frame.path, ()) for frame in export.frames)
        repeats = sum(bool(had) and (not export.part or export.part in had) for had in before)
        if 2 * repeats > len(export.frames):
            tree.remarks.warnings.append(
                f"{export.files[0]} is not used, as another file describes the same images. To use "
                f"it, give it as DATA, as in `nearkin train {tree.root / export.files[0]}`."
            )
            continue
        kept.add(export)
        for frame in export.frames if len(exports) > 1 else ():
            parts.setdefault(frame.path, set()).add(export.part)
    return [export for export in exports if export in kept]


def _say_what_is_read(tree: Tree, exports: Sequence[Export], used: Sequence[Export]) -> None:
    first = exports[0]
    left_out = sum((export.left_out for export in used or exports), Counter[str]())
    reasons = [f"{counted(count, 'annotation')} {why}" for why, count in left_out.items()]
    if not used:
        only = f", only {' and '.join(reasons)}" if reasons else ""
        raise NotUnderstood(
            f"{tree.root / first.files[0]} is {first.format}, and has no boxes or labels to use"
            f"{only}. For the whole images, give their folder as DATA."
        )
    tree.remarks.ignored += reasons
    tree.remarks.ignore("unannotated list", [each.files[0] for each in exports if not each.marks])
    files = some_of([export.files[0] for export in used])
    more = " and the like" if len(used) == 1 and len(first.files) > 3 else ""
    tree.remarks.notes.append(f"Read as {first.format}: {files}{more}.")


def _add_folders_and_parts(tree: Tree, exports: Sequence[Export], frames: list[Frame]) -> None:
    """A frame's own part counts first, then its file's, and then its folder's."""
    folders = [folder_of(frame.path) for frame in frames]
    telling = {folder: without_image_folders(folder) for folder in set(folders)}
    layout = Layout(Counter(map(telling.__getitem__, folders)))
    meanings = {f: (layout.label_of(own), layout.part_of(own)) for f, own in telling.items()}
    owners = (export for export in exports for _ in export.frames)
    has_own = any(frame.part for frame in frames)
    for frame, export, folder in zip(frames, owners, folders, strict=True):
        frame.fields[FOLDER], part = meanings[folder]
        frame.part = frame.part or ("" if has_own and len(exports) == 1 else export.part) or part
    if tree.given and len({frame.part for frame in frames}) == 1:  # a file by itself is the whole
        for frame in frames:
            frame.part = ""


def _keep_videos_apart(exports: Sequence[Export]) -> None:
    """Each file numbers its own tracks, but for queries and the gallery that they search."""
    apart = [export for export in exports if stage_of(export.part) == join_parts(export.part)]
    counts = Counter(video for export in apart for video in {f.video for f in export.frames})
    for export in apart:
        for frame in export.frames:
            if counts[frame.video] > 1:
                frame.video = f"{export.files[0]}/{frame.video}".rstrip("/")
                if "video" in frame.fields:
                    frame.fields["video"] = frame.video


def _say_what_labels(tree: Tree, columns: Columns) -> None:
    column = None if "label" in columns.named else tree.remarks.columns.get("label")
    if column and column == columns.track and columns.varies(CATEGORY):
        tree.remarks.notes.append(
            "Each track is one identity. If the categories are, give --columns label=category."
        )
    if column == FOLDER:
        tree.remarks.warnings.append(
            "The annotations tell no things apart, so each box takes its label from its image's "
            "folder. If the folders are not identities, give --columns label=none."
        )
