"""What a file's name says about it."""

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".tif", ".tiff", ".gif", ".heic", ".heif"),
)
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".lst", ".xlsx", ".xlsm"),
    *PARQUET_SUFFIXES,
    *JSON_SUFFIXES,
)
ARCHIVE_SUFFIXES = (".tar", ".zip")
COMPRESSED_SUFFIXES = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def stem_of(path: str) -> str:
    """A file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name
