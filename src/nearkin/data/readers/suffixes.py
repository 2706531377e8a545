"""What a file's name says about it."""

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".tif", ".tiff", ".gif", ".heic", ".heif"),
)
ANIMATION_SUFFIXES = (".gif", ".webp", ".png", ".avif", ".tif", ".tiff")  # which may have frames
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".dav", ".apng"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
)
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".lst", ".xlsx", ".xlsm"),
    *PARQUET_SUFFIXES,
    *JSON_SUFFIXES,
)
ANNOTATION_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".yaml", ".yml", ".data", ".mat")
ARCHIVE_SUFFIXES = (".tar", ".zip")
COMPRESSED_SUFFIXES = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
# Of Synology, QNAP, NetApp and Windows shares, and of those that a Mac has used.
_BINS = {
    *("#recycle", "#snapshot", "@sharebin", "@recycle", "@recently-snapshot", "@__thumb"),
    *("~snapshot", "~snapsht", "$recycle.bin", "network trash folder", "temporary items"),
}
_PROSE = ("readme", "license", "licence", "copying", "notice")


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def is_bin(folder: str) -> bool:
    """Whether a folder is where a network drive keeps deleted files, or earlier copies of all."""
    return folder.lower() in _BINS or folder == "RECYCLER" or folder.startswith("@GMT-")


def is_prose(path: str) -> bool:
    return stem_of(path).lower().partition(".")[0] in _PROSE


def folder_of(path: str) -> str:
    """Such as "a/b/", or nothing."""
    return path[: path.rfind("/") + 1]


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def stem_of(path: str) -> str:
    """A file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name
