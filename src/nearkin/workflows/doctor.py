"""Check that a machine or a cluster is ready to train."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from nearkin.data.images.loading import loading_with
from nearkin.data.readers import Data, read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.data.synthetic import write_beetles
from nearkin.diagnosing.feeding import check_loader
from nearkin.diagnosing.findings import Check, Finding
from nearkin.diagnosing.hardware import check_collectives, check_device, check_kernels
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.messages import all_objects, failing_together
from nearkin.files import PathLike
from nearkin.galleries.as_data import as_data
from nearkin.progress import log
from nearkin.records import as_dict
from nearkin.settings.values import ColumnNames

_SEVERITY = ("ok", "warning", "failed")
_GENERATED_SIDE = 432  # as many pixels as a photo of 500 × 375


def doctor(
    data: Data | None = None,
    *,
    device: str = "auto",
    processes: int = 1,
    workers: int | None = None,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Try the devices, their kernels, the collectives and the loader, in about a minute.

    Args:
        data: images to time the loader on. By default it makes some.

    Returns:
        `ok`, unless a check failed; and the `checks`. Each has a `name`, a `status` ("ok",
        "warning" or "failed"), a `detail` and any `advice`, from the `rank` that fared worst.
    """
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    checks = run_on_processes(processes, _examine, data, options, device, workers)
    is_ready = all(check.finding.status != "failed" for check in checks)
    return {"ok": is_ready, "checks": list(map(as_dict, checks))}


def _examine(
    data: Data | None, options: ReadOptions, device_name: str, workers: int | None
) -> list[Check]:
    device = join(device_name)
    with tempfile.TemporaryDirectory() as folder, loading_with(workers), torch.random.fork_rng([]):
        with failing_together():
            if data is None:
                data = write_beetles(Path(folder), range(4), 4, _GENERATED_SIDE)
            catalog = read_catalog(as_data(data), "all", options)
        return [
            _run("device", lambda: check_device(device)),
            _run("kernels", lambda: check_kernels(device)),
            _run("collectives", lambda: check_collectives(device)),
            _run("loader", lambda: check_loader(device, catalog)),
        ]


def _run(name: str, check: Callable[[], Finding]) -> Check:
    log.info(f"Checking the {name}.")
    try:
        finding = check()
    except Exception as error:  # reporting any fault is the purpose
        finding = Finding("failed", f"{type(error).__name__}: {error}")
    findings = all_objects(finding)
    worst = max(findings, key=lambda each: _SEVERITY.index(each.status))
    return Check(name, findings.index(worst), worst)
