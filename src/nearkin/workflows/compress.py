"""Make a model small: prune, cluster and quantise it, then export it and measure the file."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

import torch

from nearkin.compression.codebooks import MOST_CLUSTERS
from nearkin.compression.layers import choose_layers
from nearkin.data.holdout import default_holdout
from nearkin.data.images.statistics import image_statistics
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.distributed.launch import run_on_processes
from nearkin.errors import require
from nearkin.exporting.inspection import float_operators, measure, read_layers
from nearkin.exporting.int8_graph import int8_model
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.exporting.onnx_file import OnnxModel, as_bytes, save_onnx
from nearkin.exporting.tracing import trace
from nearkin.files import PathLike, write_json
from nearkin.inference.model import load_embedder
from nearkin.inference.passes import embed_catalog
from nearkin.inference.scoring import calibrate, compare, score_retrieval
from nearkin.kernels.hardware import choose_precision
from nearkin.methods.compress import Compress
from nearkin.models.embedder import Embedder
from nearkin.models.model_file import ModelFacts
from nearkin.settings.compress import CompressSettings
from nearkin.settings.layers import requested_settings
from nearkin.settings.train import fill
from nearkin.training.summary import summarise_run
from nearkin.workflows.auto_settings import choose_augmentation
from nearkin.workflows.running import Job, Plan
from nearkin.workflows.training_data import TrainingData

_EPOCHS, _BATCH_SIZE = 3.0, 64
_RELATIVE_RATE = 0.006


def compress(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write a run folder with an int8 `model.onnx`, or resume the run that is there.

    `settings` are the flags of `nearkin compress`, as keywords. The images need no labels. Returns
    `train`'s summary, with what was measured on the file under `compression`.
    """
    requested = requested_settings(settings, config=config, kind=CompressSettings)
    job = _Compression(model, data, out, requested)
    return run_on_processes(requested.get("processes", 1), job)


class _Compression(Job):
    command, settings_kind = "compress", CompressSettings

    def __init__(self, model: PathLike, *rest: Any) -> None:
        super().__init__(*rest)
        self.model = model

    def plan_new(self, device: torch.device) -> Plan:
        settings = _checked(CompressSettings(**self.requested))
        with failing_together():
            embedder, self._original = load_embedder(self.model, settings.size)
        data = TrainingData(self.paths, settings)
        settings = fill(
            settings, holdout=0.0 if settings.validate else default_holdout(data.catalog)
        )
        split = data.split(settings)
        settings = fill(
            choose_augmentation(settings, on_leader(lambda: image_statistics(split.training))),
            size=embedder.spec.size,
            epochs=None if settings.steps else _EPOCHS,
            batch_size=min(_BATCH_SIZE, len(split.training)),
            lr=_default_rate(embedder),
            precision=choose_precision(settings.precision, device),
        )
        return Plan(settings, data, split, embedder)

    def plan_resumed(self, record: dict[str, Any]) -> Plan:
        plan = super().plan_resumed(record)
        with failing_together():
            self._original = load_embedder(self.model, plan.settings.size)[1]
        require(
            self._original.space_id == record["space_id"],
            f"{self.run.path} compresses another model than {self.model}. Give a new --out.",
        )
        return plan._replace(settings=_checked(plan.settings))

    def create_method(self, plan: Plan, cache_bytes: float) -> Compress:
        method = Compress(plan.embedder, plan.split.training, plan.settings, cache_bytes)
        method.space_id = self._original.space_id
        return method

    def describe(self, plan: Plan) -> dict[str, Any]:
        return {"space_id": self._original.space_id, "stages": plan.settings.stage_names}

    def finish(self, plan: Plan, method: Compress, steps: int) -> None:
        """Every figure of the last stage comes from running the exported graph."""
        spec, images = plan.embedder.spec, method.calibration_pixels
        facts = ModelFacts(self._original.space_id, steps)
        layers = IntegerLayer.all_of(method.embedder)
        graph = on_leader(lambda: int8_model(method.finished_model(), layers, images))
        exported = OnnxModel(as_bytes(graph, spec, facts), spec)
        if plan.split.validation is not None:
            comparison = compare(embed_catalog(exported, plan.split.validation))
            is_fair, rate = self._validates_on_new_classes(plan), plan.settings.false_accept_rate
            facts = dataclasses.replace(
                facts,
                validation=score_retrieval(comparison),
                calibration=calibrate(comparison, rate, warn=True) if is_fair else None,
            )
        agreement = method.agreement_of(exported)

        def write() -> None:
            files = [as_bytes(g, spec, facts) for g in (trace(method.original).model(), graph)]
            original, compressed = measure(files, images)
            figures = {
                "original": original,
                "compressed": compressed,
                "agreement": agreement,
                "validation": facts.validation,
                "calibration": facts.calibration,
                "layers": read_layers(files[1]),
                "float_layers": method.float_layers,
                "float_operators": float_operators(files[1]),
            }
            save_onnx(self.run.onnx, files[1])
            write_json(self.run.compression, figures)

        on_leader(write)

    def _validates_on_new_classes(self, plan: Plan) -> bool:
        """Classes held out here are new to the original only if it held out the same ones."""
        if plan.split.kind == "another set":
            return True
        theirs = self._original.validation
        ours = on_leader(lambda: summarise_run(self.run)["before"])
        if theirs is None or self._original.calibration is None:
            return False
        return all(abs(ours[name] - theirs[name]) < 1e-3 for name in ("queries", "map"))


def _default_rate(embedder: Embedder) -> float:
    """Adam moves each weight by about the rate, and backbones' weights differ tenfold in size."""
    weights = (layer.get_parameter("weight").detach() for layer in choose_layers(embedder).values())
    typical = statistics.median(float(weight.square().mean().sqrt()) for weight in weights)
    return float(f"{_RELATIVE_RATE * typical:.2g}")


def _checked(settings: CompressSettings) -> CompressSettings:
    clusters, fewest = settings.codebook_size, 3 if settings.sparsity else 2
    with_zeros = " Pruning takes one for zero, and one on each side." * bool(settings.sparsity)
    require(
        len(settings.clusters or ()) == 1 and (not clusters or fewest <= clusters <= MOST_CLUSTERS),
        f"--clusters must be one number from {fewest} to {MOST_CLUSTERS:,}, or 0 for no "
        f"clustering.{with_zeros}",
    )
    require(
        settings.pattern == "any" or settings.sparsity == 0.5,
        "--pattern 2:4 prunes half of the weights. Give --sparsity 0.5 with it.",
    )
    return fill(settings, rounds=len(settings.stage_names))
