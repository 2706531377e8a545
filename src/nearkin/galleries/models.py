"""A gallery's own model: putting a copy in, and opening it again."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nearkin.embedding.model import Model, is_onnx, load, save_copy
from nearkin.errors import InputError
from nearkin.forks import ThreadLock
from nearkin.galleries.backend import StoredModel, View
from nearkin.seeds import derive_seed


def fingerprint_of(model: Model) -> str:
    return f"{derive_seed(is_onnx(model), repr(model.spec), repr(model.metadata)):x}"


@contextmanager
def saved(model: Model) -> Iterator[tuple[StoredModel, Path]]:
    """In a temporary file, under a name that no other model has had."""
    with tempfile.TemporaryDirectory(prefix="nearkin-") as folder:
        file = save_copy(model, Path(folder, f"model-{uuid.uuid4().hex[:16]}"))
        yield StoredModel(file.name, model.space_id, model.dim, fingerprint_of(model)), file


class OpenModel:
    """Keeps the model open for as long as the gallery has it. Threads may share it."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._open: tuple[StoredModel, Model] | None = None
        self._opening = ThreadLock()

    def of(self, view: View) -> Model:
        with self._opening:
            if self._open is None or self._open[0] != view.state.model:
                self._open = view.state.model, self._load(view)
            return self._open[1]

    def _load(self, view: View) -> Model:
        file = view.model_file()
        try:
            return load(file, device=self.device)
        except (InputError, OSError):
            if file.exists():
                raise
            return load(view.model_file(), device=self.device)  # an upgrade has just removed it
