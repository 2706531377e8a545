"""A gallery's own model: putting a copy in, and opening it again."""

import tempfile
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from nearkin.embedding.model import Model, is_onnx, load, save_copy
from nearkin.errors import InputError
from nearkin.forks import ThreadLock
from nearkin.galleries.backend import StoredModel, Unavailable, View
from nearkin.seeds import derive_seed


class OtherSpace(InputError):
    """Some vectors were made by a model whose vectors cannot be compared with the gallery's."""


def check_space(view: View, space_id: str | None) -> None:
    if space_id not in (None, own := view.state.model.space_id):
        raise OtherSpace(
            f"Those vectors are of the space {space_id:.100}, and the gallery's model now has "
            f"{own}. Embed with that model, or send the photos."
        )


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
        self._is_served = False
        self._open: dict[StoredModel, Model] = {}
        self._opening = ThreadLock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Within the block models are made ready for speed, and stay until `keep_only`."""
        with self._opening:
            self._is_served = True
            for model in self._open.values():
                _make_ready(model)
        try:
            yield
        finally:
            self._is_served = False

    def of(self, view: View) -> Model:
        return self._open.get(view.state.model) or self.open(view.state.model, view.model_file)

    def is_open(self, stored: StoredModel) -> bool:
        return stored in self._open

    def open(self, stored: StoredModel, find_file: Callable[[], Path]) -> Model:
        with self._opening:
            if (model := self._open.get(stored)) is None:
                model = self._load(find_file)
                if self._is_served:
                    _make_ready(model)
                self._open = (self._open if self._is_served else {}) | {stored: model}
            return model

    def keep_only(self, wanted: Container[StoredModel]) -> None:
        with self._opening:
            self._open = {stored: m for stored, m in self._open.items() if stored in wanted}

    def _load(self, find_file: Callable[[], Path]) -> Model:
        file = find_file()
        try:
            return load(file, device=self.device)
        except (InputError, OSError) as error:
            if file.exists():
                raise Unavailable(str(error)) from error
            return load(find_file(), device=self.device)  # an upgrade has just removed it


def _make_ready(model: Model) -> None:
    model.encoder.freeze()
    model.embed(Image.new("RGB", model.size))  # the first run is slow
