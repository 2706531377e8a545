"""Train, measure and search image embedding models.

The names in `__all__` are the public interface. Each is imported at first use, so that
`import nearkin` and `nearkin --help` do not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nearkin.version import __version__ as __version__

if TYPE_CHECKING:
    from nearkin.clustering.kmeans import KMeans as KMeans
    from nearkin.compression.codebooks import cluster_weights as cluster_weights
    from nearkin.compression.layers import plain_state_dict as plain_state_dict
    from nearkin.compression.norms import recalibrating_norms as recalibrating_norms
    from nearkin.compression.pruning import cubic_sparsity as cubic_sparsity
    from nearkin.compression.pruning import prune as prune
    from nearkin.compression.quantization import calibrate_activations as calibrate_activations
    from nearkin.compression.quantization import quantize as quantize
    from nearkin.data.samplers.identities import CameraSampler as CameraSampler
    from nearkin.data.samplers.identities import DomainSampler as DomainSampler
    from nearkin.data.samplers.identities import IdentitySampler as IdentitySampler
    from nearkin.data.samplers.identities import WeightedSetSampler as WeightedSetSampler
    from nearkin.data.samplers.images import ClassBalancedSampler as ClassBalancedSampler
    from nearkin.data.samplers.images import InferenceSampler as InferenceSampler
    from nearkin.data.samplers.images import ShuffledSampler as ShuffledSampler
    from nearkin.distributed.batch_norm import global_batch_norm as global_batch_norm
    from nearkin.errors import Diverged as Diverged
    from nearkin.errors import InputError as InputError
    from nearkin.errors import NearkinError as NearkinError
    from nearkin.errors import Stopped as Stopped
    from nearkin.inference.model import Model as Model
    from nearkin.inference.model import load as load
    from nearkin.losses.margin_softmax import MarginSoftmax as MarginSoftmax
    from nearkin.losses.margins import AdaFace as AdaFace
    from nearkin.losses.margins import ArcFace as ArcFace
    from nearkin.losses.margins import CircleSoftmax as CircleSoftmax
    from nearkin.losses.margins import CosFace as CosFace
    from nearkin.losses.margins import Margin as Margin
    from nearkin.losses.margins import NormSoftmax as NormSoftmax
    from nearkin.losses.pairs import CircleLoss as CircleLoss
    from nearkin.losses.pairs import MultiSimilarityLoss as MultiSimilarityLoss
    from nearkin.losses.pairs import NPairLoss as NPairLoss
    from nearkin.losses.pairs import TripletLoss as TripletLoss
    from nearkin.losses.vicreg import VICRegLLoss as VICRegLLoss
    from nearkin.losses.vicreg import VICRegLoss as VICRegLoss
    from nearkin.metrics.reranking import Reranker as Reranker
    from nearkin.metrics.retrieval import retrieval_metrics as retrieval_metrics
    from nearkin.metrics.verification import verification_metrics as verification_metrics
    from nearkin.models.pooling import GeM as GeM
    from nearkin.models.projector import Projector as Projector
    from nearkin.optim.gradients import agree_on_overflow as agree_on_overflow
    from nearkin.optim.gradients import clip_grad_norm as clip_grad_norm
    from nearkin.optim.lars import LARC as LARC
    from nearkin.optim.lars import LARS as LARS
    from nearkin.optim.rows import RowAdamW as RowAdamW
    from nearkin.optim.rows import RowSGD as RowSGD
    from nearkin.workflows.audit import audit as audit
    from nearkin.workflows.cluster import cluster as cluster
    from nearkin.workflows.compress import compress as compress
    from nearkin.workflows.demo import demo as demo
    from nearkin.workflows.embed import embed as embed
    from nearkin.workflows.evaluate import evaluate as evaluate
    from nearkin.workflows.export import export as export
    from nearkin.workflows.report import report as report
    from nearkin.workflows.search import search as search
    from nearkin.workflows.train import train as train

_MODULES = {
    "clustering.kmeans": ["KMeans"],
    "compression.codebooks": ["cluster_weights"],
    "compression.layers": ["plain_state_dict"],
    "compression.norms": ["recalibrating_norms"],
    "compression.pruning": ["cubic_sparsity", "prune"],
    "compression.quantization": ["calibrate_activations", "quantize"],
    "data.samplers.identities": [
        "CameraSampler",
        "DomainSampler",
        "IdentitySampler",
        "WeightedSetSampler",
    ],
    "data.samplers.images": ["ClassBalancedSampler", "InferenceSampler", "ShuffledSampler"],
    "distributed.batch_norm": ["global_batch_norm"],
    "errors": ["Diverged", "InputError", "NearkinError", "Stopped"],
    "inference.model": ["Model", "load"],
    "losses.margin_softmax": ["MarginSoftmax"],
    "losses.margins": ["AdaFace", "ArcFace", "CircleSoftmax", "CosFace", "Margin", "NormSoftmax"],
    "losses.pairs": ["CircleLoss", "MultiSimilarityLoss", "NPairLoss", "TripletLoss"],
    "losses.vicreg": ["VICRegLLoss", "VICRegLoss"],
    "metrics.reranking": ["Reranker"],
    "metrics.retrieval": ["retrieval_metrics"],
    "metrics.verification": ["verification_metrics"],
    "models.pooling": ["GeM"],
    "models.projector": ["Projector"],
    "optim.gradients": ["agree_on_overflow", "clip_grad_norm"],
    "optim.lars": ["LARC", "LARS"],
    "optim.rows": ["RowAdamW", "RowSGD"],
    "workflows.audit": ["audit"],
    "workflows.cluster": ["cluster"],
    "workflows.compress": ["compress"],
    "workflows.demo": ["demo"],
    "workflows.embed": ["embed"],
    "workflows.evaluate": ["evaluate"],
    "workflows.export": ["export"],
    "workflows.report": ["report"],
    "workflows.search": ["search"],
    "workflows.train": ["train"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(import_module(f"nearkin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
