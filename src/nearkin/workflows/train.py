"""Train a model."""

from collections.abc import Iterable
from typing import Any

from nearkin.data.readers import Data
from nearkin.files import PathLike, as_path
from nearkin.planning.requests import read_request
from nearkin.planning.train import plan_training, training_options
from nearkin.records import as_dict
from nearkin.runs.launching import launch
from nearkin.runs.listeners.callbacks import Callback, check_callbacks
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Session


def train(
    data: Data,
    out: PathLike,
    *,
    recipe: str | None = None,
    config: PathLike | None = None,
    callbacks: Iterable[Callback] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Train a model into a run folder, or resume the run that is there.

    Args:
        data: a path, a map-style torch data set or a Hugging Face data set. A list of them trains
            them together, as domains.
        out: the run folder.
        recipe: the name of a preset.
        config: a TOML file of settings. It overrides the recipe, and keywords override it.
        callbacks: functions that are called with each `Event`, on the first process.
        **settings: the flags of `nearkin train`, as keywords. `backbone` may also be your own
            `torch.nn.Module`, `weights` a `Model`, and `validate` or `validate_gallery` a data set.

    Returns:
        A summary. It has the `verdict` in words, `expected_recall_at_1` and its interval, the
        validation metrics `before` and `after`, `step` and `finished`.
    """
    request, inputs = read_request(data, settings, training_options(), recipe, config)
    run = RunFolder(as_path("out", out))
    session = Session("train", run, request, inputs, plan_training, check_callbacks(callbacks))
    return as_dict(launch(session))
