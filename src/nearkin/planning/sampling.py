"""The sampler that a request asks for."""

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category
from nearkin.data.samplers.base import PlannedSampler
from nearkin.data.samplers.identities import CameraSampler, IdentitySampler, WeightedSetSampler
from nearkin.data.samplers.images import ClassBalancedSampler, ShuffledSampler
from nearkin.errors import require
from nearkin.settings.request import Request

_BATCH_SIZE = 64


def resolve_sampler(request: Request, catalog: Catalog, default_kind: str) -> PlannedSampler:
    kind = request.resolve("sampler", default_kind)
    size = request.resolve("batch_size", _default_batch_size(request, catalog, kind))
    labels = catalog.labels.codes
    options = {name: request.resolve(name) for name in ("seed", "draws_per_epoch")}
    if kind in ("shuffled", "ordered"):
        return ShuffledSampler(len(catalog), size, shuffle=kind == "shuffled", **options)
    if kind == "balanced":
        return ClassBalancedSampler(labels, size, **options)
    options["images_per_identity"] = request.resolve("images_per_identity")
    if catalog.group_column:
        options["groups"] = catalog.groups.codes
    if kind == "camera":
        _require_complete(catalog.cameras, "camera")
        return CameraSampler(labels, catalog.cameras.codes, size, **options)
    options["remainder"] = request.resolve("remainder")
    if kind == "identity":
        return IdentitySampler(labels, size, **options)

    name = "camera" if request.resolve("cameras_as_domains") else "domain"
    sets = catalog.cameras if name == "camera" else catalog.domains
    _require_complete(sets, name)
    weights = request.resolve("set_weights") if kind == "sets" else (1,) * len(sets.names)
    require(
        weights is not None and len(weights) == len(sets.names),
        f"--sampler sets needs --set-weights with one weight for each {name}, "
        f"in this order: {', '.join(sets.names)}.",
    )
    options["draws_per_epoch"] = options["draws_per_epoch"] or len(catalog)
    by_name = dict(zip(sets.names, weights, strict=True))
    return WeightedSetSampler(labels, sets.names[sets.codes], by_name, size, **options)


def _default_batch_size(request: Request, catalog: Catalog, kind: str) -> int:
    if kind not in ("identity", "camera"):
        return min(_BATCH_SIZE, len(catalog))
    each: int = request.resolve("images_per_identity")
    return each * min(catalog.num_classes, max(2, _BATCH_SIZE // each))


def _require_complete(column: Category, name: str) -> None:
    other_way = ", or give several DATA arguments" if name == "domain" else ""
    require(
        (column.codes != MISSING).all(),
        f"This sampler needs a {name} for every image. Add a `{name}` column{other_way}.",
    )
