"""Ways of training: one file each, and one line in this table."""

from typing import Any

from nearkin.methods.cluster import Cluster
from nearkin.methods.deepcluster import DeepCluster
from nearkin.methods.supervised import Supervised
from nearkin.methods.vicreg import VICReg
from nearkin.methods.vicregl import VICRegL
from nearkin.training.method import Method

# `--method auto` takes the first that gives a reason to choose it.
METHODS: dict[str, type[Method[Any]]] = {
    "supervised": Supervised,
    "cluster": Cluster,
    "deepcluster": DeepCluster,
    "vicreg": VICReg,
    "vicregl": VICRegL,
}
