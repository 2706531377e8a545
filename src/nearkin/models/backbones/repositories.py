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

from nearkin.errors import InputError, NearkinError

CONFIG_FILE = "config.json"
OTHER_WEIGHTS = (
    "Use --weights none to start from random weights, or --weights PATH for an earlier run."
)


class OutOfReach(InputError):
    """The hub did not answer, and the cache lacks the file."""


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
        path = self.find(CONFIG_FILE)
        if path is None:
            raise InputError(
                f"{self.place} has no {CONFIG_FILE}. Give a model that timm or transformers saved."
            )
        return self.read_json(path)

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {path.name} of {self.place}: {error}.") from error

    def read_weights(self) -> dict[str, Tensor]:
        path = self.find("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
        if path is None:
            raise InputError(f"{self.place} has no model.safetensors. {OTHER_WEIGHTS}")
        with explaining_failures(self):
            if path.suffix == ".bin":
                return dict(torch.load(path, map_location="cpu", weights_only=True))
            if path.suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            shards = filter(None, map(self.find, set(self.read_json(path)["weight_map"].values())))
            return {k: v for shard in shards for k, v in safetensors.torch.load_file(shard).items()}

    def find(self, *names: str) -> Path | None:
        """The first of these files that it has. Offline, the first that is in the cache.

        It raises `OutOfReach` if there is none, and the hub may have one.
        """
        if self.is_local:
            return next(filter(Path.is_file, (Path(self.place, name) for name in names)), None)
        unanswered = None
        with explaining_failures(self, advice=""):
            for name in names:
                try:
                    return Path(
                        huggingface_hub.hf_hub_download(self.location, name, revision=self.revision)
                    )
                except hub_errors.LocalEntryNotFoundError as error:
                    # The cache knows which files the hub said that it lacks, if it was asked.
                    is_known = huggingface_hub.try_to_load_from_cache(
                        self.location, name, revision=self.revision
                    )
                    unanswered = unanswered if is_known else error
                except hub_errors.EntryNotFoundError:
                    continue
        if unanswered is not None:
            raise OutOfReach(_explain(self, unanswered)) from unanswered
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
