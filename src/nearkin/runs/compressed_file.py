"""The end of a compression run: exporting the model, and measuring the file itself."""

import dataclasses
from functools import partial

import onnx

from nearkin.distributed.messages import on_leader
from nearkin.embedding.onnx_module import OnnxModel
from nearkin.evaluation.validating import Measurement
from nearkin.exporting.inspection import float_operators, measure, read_layers
from nearkin.exporting.int8_graph import int8_model, trace_open
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.exporting.onnx_file import as_bytes, save_onnx
from nearkin.exporting.tracing import float_twin, trace
from nearkin.methods.compress.budget import BYTES_PER_MB
from nearkin.methods.compress.method import Compress
from nearkin.methods.compress.settings import Settings, Stages
from nearkin.metrics.verification import PairRates
from nearkin.models.agreement import doubt_about
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import copy_model
from nearkin.planning.plan import Plan
from nearkin.progress import log
from nearkin.records import as_dict, from_dict
from nearkin.runs.judging import (
    change_in_recall,
    judge,
    measure_agreement,
    point_of,
    warn_of_no_threshold,
)
from nearkin.runs.outcomes import Compression, RecallChange
from nearkin.runs.results import Results


def write_compressed_file(results: Results, plan: Plan[Settings], method: Compress) -> None:
    """Every metric of the last stage comes from running the exported graph. Collective."""
    assert plan.original is not None
    run, stages = results.run, plan.settings.stages
    spec = method.embedder.spec
    metadata = ModelMetadata(
        plan.original.space_id, plan.setup.length.steps, trained_classes=plan.trained
    )
    in_float: list[bytes] = []  # stays on the leader

    def export() -> onnx.ModelProto:
        model = method.plain_model()
        layers = IntegerLayer.all_of(method.embedder)
        traced = trace_open(model, list(layers))
        twin = trace(method.original) if method.is_narrowed else float_twin(traced, model)
        in_float.append(as_bytes(twin.model(), spec, metadata))
        return int8_model(traced, layers, method.probe_images.pixels, stages.int8_attention)

    graph = on_leader(export)
    ours = judge(plan, OnnxModel(as_bytes(graph, spec, metadata), spec))
    theirs = judge(plan, method.original)
    agreement = measure_agreement(plan, ours, theirs)
    validation = calibration = change = None
    decision = plan.original.decision
    if ours.measured is not None and theirs.measured is not None:
        validation = ours.measured.metrics
        calibration = _fit_threshold(plan, plan.original, ours.measured, theirs.measured)
        change = change_in_recall(ours.measured, theirs.measured)
        if refitted := on_leader(partial(ours.measured.calibrate, plan.trained)):
            decision = as_dict(refitted)
    if calibration is None and not doubt_about(agreement):
        calibration = _inherited_threshold(plan, plan.original)
    metadata = dataclasses.replace(
        metadata,
        validation=as_dict(validation) if validation else None,
        calibration=as_dict(calibration) if calibration else None,
        agreement=agreement,
        decision=decision,
    )
    warn_of_no_threshold(plan.original, metadata)

    def write() -> None:
        content = as_bytes(graph, spec, metadata)
        original, compressed = measure([*in_float, content], method.probe_images.pixels)
        files = (("float32", theirs, original), ("compressed", ours, compressed))
        compression = Compression(
            original=original,
            compressed=compressed,
            agreement=agreement,
            validation=validation,
            calibration=calibration,
            change=change,
            layers=read_layers(content),
            float_layers=method.float_layers,
            float_operators=float_operators(content),
            points=[
                point_of(name, judged, file.bytes, file.images_per_second, "onnxruntime")
                for name, judged, file in files
            ],
        )
        _warn_if_over_budget(stages, len(content), change)
        # The same weights as floats differ from the file only by the rounding of activations.
        copy_model(run.model, run.model, agreement=agreement, decision=decision)
        save_onnx(run.onnx, content)
        results.save_compression(compression)

    on_leader(write)


def _warn_if_over_budget(stages: Stages, size: int, change: RecallChange | None) -> None:
    if stages.max_mb is not None and size > stages.max_mb * BYTES_PER_MB:
        log.warning(
            f"The file has {size / BYTES_PER_MB:.3f} MB, more than --max-mb {stages.max_mb:g}. "
            "Ask for a little less, and leave out any --layers."
        )
    if stages.max_loss is not None and change and -change.points > stages.max_loss:
        log.warning(
            f"The file loses {-change.points:.1f} points of Recall@1 on the validation images, "
            f"more than --max-loss {stages.max_loss:g}. Ask for less, or train for longer."
        )


def _fit_threshold(
    plan: Plan[Settings], original: ModelMetadata, ours: Measurement, theirs: Measurement
) -> PairRates | None:
    if plan.trained.is_complete or _holds_out_as_original(plan, original, theirs):
        return ours.fit_pair_threshold(plan.validation.false_accept_rate, plan.trained, warn=True)
    return None


def _inherited_threshold(plan: Plan[Settings], original: ModelMetadata) -> PairRates | None:
    """An original that was refitted has trained on every class, which leaves none to set one on."""
    names = plan.sets.training.labels.names
    if original.calibration and len(names) and original.trained_classes.among(names).all():
        return from_dict(PairRates, original.calibration)
    return None


def _holds_out_as_original(
    plan: Plan[Settings], original: ModelMetadata, theirs: Measurement
) -> bool:
    """An original that does not list its classes held these out if it scores what it stored."""
    if plan.split.kind == "another set":
        return True
    if original.validation is None or not original.calibration:
        return False
    here = as_dict(theirs.metrics)
    return all(abs(here[name] - original.validation[name]) < 1e-3 for name in ("queries", "map"))
