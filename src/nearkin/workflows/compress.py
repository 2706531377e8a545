"""Make a model small: prune, cluster and quantise it, then export it and measure the file."""

from functools import partial
from typing import Any

from nearkin.data.readers import Data
from nearkin.embedding.model import ModelLike
from nearkin.files import PathLike, as_path
from nearkin.planning.compress import plan_compression
from nearkin.planning.requests import read_request
from nearkin.records import as_dict
from nearkin.runs.compressed_file import write_compressed_file
from nearkin.runs.launching import launch
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Session
from nearkin.settings.compress import COMPRESS_OPTIONS


def compress(
    model: ModelLike,
    data: Data,
    out: PathLike,
    *,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write a run folder with an int8 `model.onnx`, or resume the run that is there.

    Args:
        model: the model to compress, or where it is saved.
        data: images like those that it will see. They need no labels.
        out: the run folder.
        config: a TOML file of settings. Keywords override it.
        **settings: the flags of `nearkin compress`, as keywords.

    Returns:
        The summary that `train` gives, with what was measured on the file under `compression`.
    """
    request, inputs = read_request(data, settings, COMPRESS_OPTIONS, config=config)
    run = RunFolder(as_path("out", out))
    planner = partial(plan_compression, model)
    session = Session("compress", run, request, inputs, planner, finish=write_compressed_file)
    return as_dict(launch(session))
