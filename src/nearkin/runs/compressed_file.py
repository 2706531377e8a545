"""The end of a compression run: exporting the model, and measuring the file itself."""

import dataclasses

from nearkin.distributed.collectives import on_leader
from nearkin.exporting.inspection import float_operators, measure, read_layers
from nearkin.exporting.int8_graph import int8_model
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.exporting.onnx_file import OnnxModel, as_bytes, save_onnx
from nearkin.exporting.tracing import trace
from nearkin.files import write_json
from nearkin.inference.validating import Measurement, ValidationImages
from nearkin.methods.compress import Compress, Settings
from nearkin.models.metadata import ModelMetadata
from nearkin.planning.plan import Plan
from nearkin.progress import log
from nearkin.training.run_folder import RunFolder


def write_compressed_file(run: RunFolder, plan: Plan[Settings], method: Compress) -> None:
    """Every metric of the last stage comes from running the exported graph. Collective."""
    assert plan.original is not None
    spec = method.embedder.spec
    images = method.calibration_pixels
    metadata = ModelMetadata(
        plan.original.space_id, plan.setup.length.steps, trained_classes=plan.trained
    )
    layers = IntegerLayer.all_of(method.embedder)
    graph = on_leader(lambda: int8_model(method.finished_model(), layers, images))
    exported = OnnxModel(as_bytes(graph, spec, metadata), spec)
    if plan.split.validation is not None:
        measured = ValidationImages(plan.split, spec).measure(exported)
        calibration = _calibrate(plan, plan.original, method, measured)
        metadata = dataclasses.replace(
            metadata, validation=measured.metrics, calibration=calibration
        )
    agreement = method.agreement_of(exported)

    def write() -> None:
        in_float = as_bytes(trace(method.original).model(), spec, metadata)
        content = as_bytes(graph, spec, metadata)
        original, compressed = measure([in_float, content], images)
        metrics = {
            "original": original,
            "compressed": compressed,
            "agreement": agreement,
            "validation": metadata.validation,
            "calibration": metadata.calibration,
            "layers": read_layers(content),
            "float_layers": method.float_layers,
            "float_operators": float_operators(content),
        }
        save_onnx(run.onnx, content)
        write_json(run.compression, metrics)

    on_leader(write)


def _calibrate(
    plan: Plan[Settings], original: ModelMetadata, method: Compress, measured: Measurement
) -> dict[str, float] | None:
    calibration = None
    if plan.trained.is_complete or _holds_out_as_original(plan, original, method):
        calibration = measured.calibrate(plan.validation.false_accept_rate, plan.trained, warn=True)
    if calibration is None and original.calibration:
        log.warning(
            "The compressed model has no match threshold: setting one takes classes that the "
            "original never trained on. Give some as --validate."
        )
    return calibration


def _holds_out_as_original(plan: Plan[Settings], original: ModelMetadata, method: Compress) -> bool:
    """An original that does not list its classes held these out if it scores what it stored."""
    if plan.split.kind == "another set":
        return True
    if original.validation is None or not original.calibration:
        return False
    here = ValidationImages(plan.split, method.original.spec).measure(method.original).metrics
    return all(abs(here[name] - original.validation[name]) < 1e-3 for name in ("queries", "map"))
