"""Published models, on the Hugging Face hub or in a folder. Only their data is read."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub import errors as hub_errors
from torch import Tensor

from nearkin.errors import InputError, NearkinError, require

CONFIG_FILE = "config.json"
OTHER_WEIGHTS = (
    "Use --weights none to start from random weights, or --weights PATH for an earlier run."
)


@dataclass(frozen=True)
class Repository:
    """`place` is a folder, or OWNER/NAME with an optional @REVISION."""

    place: str
    is_local: bool

    @property
    def location(self) -> str:
        return self.place if self.is_local else self.place.partition("@")[0]

    @property
    def revision(self) -> str | None:
        return None if self.is_local else self.place.partition("@")[2] or None

    def read_config(self) -> dict[str, Any]:
        config = self.read_json(CONFIG_FILE)
        require(
            config,
            f"{self.place} has no {CONFIG_FILE}. Give a model that timm or transformers saved.",
        )
        return config

    def read_json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self._find(name)
        try:
            return {} if path is None else dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {name} of {self.place}: {error}.") from error

    def read_weights(self) -> dict[str, Tensor]:
        with explaining_failures(self):
            if path := self._find("model.safetensors"):
                return safetensors.torch.load_file(path)
            if index := self.read_json("model.safetensors.index.json"):
                paths = filter(None, map(self._find, set(index["weight_map"].values())))
                return {
                    k: v for path in paths for k, v in safetensors.torch.load_file(path).items()
                }
            if path := self._find("pytorch_model.bin"):
                return dict(torch.load(path, map_location="cpu", weights_only=True))
        raise InputError(f"{self.place} has no model.safetensors. {OTHER_WEIGHTS}")

    def _find(self, name: str) -> Path | None:
        if self.is_local:
            path = Path(self.place, name)
            return path if path.is_file() else None
        with explaining_failures(self, advice=""):
            try:
                return Path(
                    huggingface_hub.hf_hub_download(self.location, name, revision=self.revision)
                )
            except hub_errors.LocalEntryNotFoundError:
                # Offline, the cache still knows which files the hub said that it lacks.
                if huggingface_hub.try_to_load_from_cache(self.location, name, None, self.revision):
                    return None
                raise
            except hub_errors.EntryNotFoundError:
                return None


@contextmanager
def explaining_failures(repository: Repository, advice: str = OTHER_WEIGHTS) -> Iterator[None]:
    """The libraries wrap one error in another, and the outermost tends to blame the connection."""
    try:
        yield
    except (NearkinError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{_explain(repository, error)} {advice}".strip()) from error


def _explain(repository: Repository, error: BaseException) -> str:
    name = repository.place
    chain = list(_causes(error))
    cache = huggingface_hub.constants.HF_HUB_CACHE
    texts = " ".join(map(str, chain))  # the hub's native client passes on only the text
    statuses = {getattr(getattr(each, "response", None), "status_code", None) for each in chain}

    def involves(*kinds: type[BaseException]) -> bool:
        return any(isinstance(each, kinds) for each in chain)

    if repository.is_local:
        return f"Cannot load the weights in {name}: {_first_line(error)}."
    if any(os.strerror(code) in texts for code in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"The disk that holds {cache} is too full for {name}. Make room, or set HF_HOME to a "
            "folder on another disk."
        )
    if any(os.strerror(code) in texts for code in (errno.EACCES, errno.EROFS)):
        return f"Cannot write {name} into {cache}. Set HF_HOME to a folder that you can write to."
    if involves(hub_errors.GatedRepoError):
        return (
            f"{name} is gated. Accept its terms at https://huggingface.co/{repository.location}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if statuses & {401, 403, 404}:
        return (
            f"{name} does not exist on huggingface.co, or you have no access to it. Check the "
            "name or path; for a private model, run `hf auth login` or set HF_TOKEN."
        )
    if involves(hub_errors.LocalEntryNotFoundError, hub_errors.HfHubHTTPError, ConnectionError):
        return (
            f"Cannot download {name}: huggingface.co is out of reach, and the model is not in "
            f"{cache}."
        )
    return f"Cannot load {name}: {_first_line(error)}."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
