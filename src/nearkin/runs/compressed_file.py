"""The end of a compression run: exporting the model, and measuring the file itself."""

import dataclasses

from nearkin.distributed.collectives import on_leader
from nearkin.exporting.inspection import float_operators, measure, read_layers
from nearkin.exporting.int8_graph import int8_model
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.exporting.onnx_file import OnnxModel, as_bytes, save_onnx
from nearkin.exporting.tracing import trace
from nearkin.files import write_json
from nearkin.inference.embedding import embed_catalog
from nearkin.inference.scoring import calibrate, compare, score_retrieval
from nearkin.methods.compress import Compress, Settings
from nearkin.models.metadata import ModelMetadata
from nearkin.planning.plan import Plan
from nearkin.training.run_folder import RunFolder


def write_compressed_file(run: RunFolder, plan: Plan[Settings], method: Compress) -> None:
    """Every metric of the last stage comes from running the exported graph. Collective."""
    assert plan.original is not None
    spec = method.embedder.spec
    images = method.calibration_pixels
    metadata = ModelMetadata(plan.original.space_id, plan.setup.length.steps)
    layers = IntegerLayer.all_of(method.embedder)
    graph = on_leader(lambda: int8_model(method.finished_model(), layers, images))
    exported = OnnxModel(as_bytes(graph, spec, metadata), spec)
    if plan.split.validation is not None:
        comparison = compare(embed_catalog(exported, plan.split.validation))
        calibration = None
        if _validates_on_new_classes(plan, plan.original, method):
            calibration = calibrate(comparison, plan.validation.false_accept_rate, warn=True)
        validation = score_retrieval(comparison)
        metadata = dataclasses.replace(metadata, validation=validation, calibration=calibration)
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


def _validates_on_new_classes(
    plan: Plan[Settings], original: ModelMetadata, method: Compress
) -> bool:
    """Classes held out here are new to the original if it scores on them what it stored."""
    if plan.split.kind == "another set":
        return True
    if plan.split.validation is None or original.validation is None or not original.calibration:
        return False
    here = score_retrieval(compare(embed_catalog(method.original, plan.split.validation)))
    return all(abs(here[name] - original.validation[name]) < 1e-3 for name in ("queries", "map"))
