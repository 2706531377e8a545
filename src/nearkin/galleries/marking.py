"""Answers as files: copies with boxes and names drawn, and tracks in the MOT format."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from nearkin.data.catalog import Catalog
from nearkin.data.images.decoding import open_image
from nearkin.data.images.sources import StoredImage, address_of
from nearkin.data.images.video import Video, require_av
from nearkin.data.images.viewing import as_viewed
from nearkin.data.readers.frame_names import frame_in
from nearkin.data.readers.videos import is_moving
from nearkin.detection.drawing import Tag, drawn, write_drawn_video
from nearkin.detection.tracking.tracks import write_mot
from nearkin.errors import require
from nearkin.files import PathLike, as_path, make_folder, replacing
from nearkin.galleries.deciding.answers import Answer
from nearkin.galleries.settling import Answered
from nearkin.galleries.subjects import Subject
from nearkin.progress import progress, quietly

_LONGEST_STEM = 200  # bytes


@dataclass(frozen=True)
class Marking:
    """`files` has each photo or video that is asked about, by its place."""

    files: list[StoredImage]
    draw: Path | None
    mot: Path | None

    @staticmethod
    def checked(
        catalogs: Sequence[Catalog], draw: PathLike | None, mot: PathLike | None
    ) -> "Marking":
        """Before the long work begins."""
        files = [catalog.image(row) for catalog in catalogs for row in range(len(catalog))]
        marking = Marking(
            files,
            None if draw is None else as_path("draw", draw),
            None if mot is None else as_path("mot", mot),
        )
        sources = {Path(path).resolve() for path in map(_local_path, files) if path}
        if marking.mot:
            videos = sum(map(is_moving, files))
            require(videos == 1, f"--mot holds the tracks of one video, and there are {videos:,}.")
            is_free = not marking.mot.is_dir() and marking.mot.resolve() not in sources
            require(is_free, f"--mot must name a file to write, such as tracks.txt; got {mot}.")
            make_folder(marking.mot.parent)
        if marking.draw:
            require(
                marking.draw.resolve() not in {source.parent for source in sources},
                f"{draw} holds originals, which the copies would replace. Give --draw another.",
            )
            if any(map(is_moving, files)):
                require_av("Drawing a video")
            make_folder(marking.draw)
        return marking

    def write(self, subjects: Sequence[Subject], answers: Sequence[Answer]) -> None:
        if self.mot:
            write_mot(self.mot, [subject.track for subject in subjects if subject.track])
        if self.draw:
            self._draw(self.draw, list(zip(subjects, answers, strict=True)))

    def _draw(self, folder: Path, pairs: list[Answered]) -> None:
        """The rows of a table that name one photo give one copy."""
        keys = [(id(file.source), file.name) for file in self.files]
        copies: dict[object, tuple[StoredImage, list[Answered]]] = {
            key: (file, []) for key, file in zip(keys, self.files, strict=True)
        }
        for pair in pairs:
            copies[keys[pair[0].photo]][1].append(pair)
        taken: set[str] = set()
        with progress("Drawing", len(copies)) as advance:
            for file, own in copies.values():
                readable = [pair for pair in own if pair[1].error is None]
                if readable or not own:
                    _write_copy(folder, file, readable, taken)
                advance()


def _write_copy(folder: Path, file: StoredImage, own: list[Answered], taken: set[str]) -> None:
    tracks = [subject.track for subject, _ in own if subject.track]
    if tracks or (not own and is_moving(file)):
        labels = [answer.label for _, answer in own]
        with quietly():  # any damage has been warned of
            write_drawn_video(folder / _free_name(file, ".mp4", taken), Video(file), tracks, labels)
        return
    tags = [
        Tag(answer.box, answer.label or "unknown", answer.label is not None)
        for _, answer in own
        if answer.reason != "nothing found"
    ]
    suffix = ".png" if file.name.lower().endswith(".png") else ".jpg"
    with open_image(file._replace(box=None)) as image:
        copy = drawn(as_viewed(image), tags)
    with replacing(folder / _free_name(file, suffix, taken)) as partial:
        copy.save(partial, quality=90)


def _free_name(file: StoredImage, suffix: str, taken: set[str]) -> str:
    """The file's own, with a number if another has it."""
    frame = frame_in(file.name)
    stem = PurePosixPath((frame.video if frame else file.name).replace("\\", "/")).stem
    stem = stem.encode()[:_LONGEST_STEM].decode(errors="ignore")
    stem += f"-{frame.number:06}" if frame else ""
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _local_path(file: StoredImage) -> str | None:
    address = address_of(file.source, file.position)
    return address if isinstance(address, str) else None
