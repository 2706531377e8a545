"""Example searches, saved in the run so that its report needs neither the data nor the model."""

import numpy as np
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.distributed.collectives import on_leader
from nearkin.files import write_json
from nearkin.inference.passes import embed_on_all_ranks, inference_images
from nearkin.inference.scoring import compare
from nearkin.models.embedder import Embedder
from nearkin.pages.search_page import card
from nearkin.training.run_folder import RunFolder

_QUERIES, _RESULTS = 8, 5
_TRAINING_CLASSES, _TRAINING_IMAGES = 40, 240


def save_examples(run: RunFolder, catalog: Catalog, vectors: Tensor) -> None:
    """Evenly spaced queries, not chosen for success, under the same rules as the metrics."""
    comparison, searches = compare((catalog, vectors)), []
    for query in catalog.spread(_QUERIES):
        scores = comparison.cosines(slice(query, query + 1))[0]
        matches, related = comparison.same_label(query)
        left_out = np.setdiff1d(np.append(related, query), matches)
        ranked = np.argsort(-scores)
        cards = [
            card(catalog, row, float(scores[row]), "right" if row in matches else "wrong")
            for row in ranked[~np.isin(ranked, left_out)][:_RESULTS]
        ]
        searches.append([card(catalog, query), *cards])
    write_json(run.examples, searches)


def save_training_examples(run: RunFolder, embedder: Embedder, catalog: Catalog) -> None:
    """For a run that holds nothing out: searches among a few training images. Collective."""
    few = catalog.take(np.flatnonzero(catalog.labels.codes < _TRAINING_CLASSES))
    few = few.take(np.array(few.spread(_TRAINING_IMAGES)))
    vectors = embed_on_all_ranks(embedder, inference_images(few, embedder.spec))
    on_leader(lambda: save_examples(run, few, vectors))
