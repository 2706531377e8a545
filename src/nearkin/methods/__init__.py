"""Ways of training: one file each, and one line in this table."""

from collections.abc import Callable

from nearkin.data.catalog import Catalog
from nearkin.methods.cluster import Cluster
from nearkin.methods.deepcluster import DeepCluster
from nearkin.methods.supervised import Supervised
from nearkin.methods.vicreg import VICReg
from nearkin.methods.vicregl import VICRegL
from nearkin.models.embedder import Embedder
from nearkin.settings.train import TrainSettings
from nearkin.training.method import Method

METHODS: dict[str, Callable[[Embedder, Catalog, TrainSettings, float], Method]] = {
    "supervised": Supervised,
    "cluster": Cluster,
    "deepcluster": DeepCluster,
    "vicreg": VICReg,
    "vicregl": VICRegL,
}
