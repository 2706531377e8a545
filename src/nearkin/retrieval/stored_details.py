"""The details that `embed --match-details` keeps beside the vectors."""

from pathlib import Path

from nearkin.distributed.messages import on_leader
from nearkin.embedding.folder import DETAILS_FILE, MANIFEST_FILE
from nearkin.errors import InputError
from nearkin.files import read_json
from nearkin.matching.index_file import load_index, save_index
from nearkin.retrieval.weights import GalleryDetails, Weight


def write_details(path: Path, details: GalleryDetails) -> object:
    """Returns the manifest's entry. Collective."""
    on_leader(lambda: save_index(path, details.index))
    return details.weight.as_json()


def read_details(folder: Path) -> GalleryDetails | None:
    """What `embed --match-details` added to a folder that `read_embed_folder` accepts; or None."""
    manifest = read_json(folder / MANIFEST_FILE)
    if "details" not in manifest:
        return None
    again = "Run `nearkin embed --match-details` again."
    try:
        index = load_index(folder / DETAILS_FILE)
    except InputError as error:
        raise InputError(f"{error} {again}") from error
    weight = Weight.from_json(manifest["details"])
    if weight is None or index.images != manifest.get("count"):
        raise InputError(f"{folder / MANIFEST_FILE} does not describe {DETAILS_FILE}. {again}")
    return GalleryDetails(index, weight)
