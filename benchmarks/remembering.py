"""Many herds share their photos. This works out each one's vector, details and matches only once.

All three are functions of their inputs alone, so no answer changes. Times mean nothing with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nearkin.embedding.torch_encoder import TorchEncoder
from nearkin.galleries.deciding.matchers import IndexMatcher
from nearkin.matching import reading

_matches: dict = {}


def remember_work() -> None:
    running, find, match = TorchEncoder.running, reading.find_features, IndexMatcher.__call__
    vectors, features = {}, {}

    @contextmanager
    def running_once(encoder: TorchEncoder, images: int) -> Iterator:
        with running(encoder, images) as run:
            model = run(encoder.upload(np.zeros((1, *encoder.spec.size, 3), np.uint8))).tobytes()

            def run_new(pixels) -> np.ndarray:
                keys = [hash((model, np.asarray(each).tobytes())) for each in pixels]
                if new := [row for row, key in enumerate(keys) if key not in vectors]:
                    vectors.update(zip([keys[row] for row in new], run(pixels[new]), strict=True))
                return np.stack([vectors[key] for key in keys])

            yield run_new

    def find_once(image):
        if (key := hash(image.tobytes())) not in features:
            features[key] = find(image)
        return features[key]

    def match_once(matcher: IndexMatcher, photo, vector, hidden):
        index = hash((matcher.identities.tobytes(), matcher.details.codes.starts.tobytes()))
        unseen = tuple(each.covers(matcher.ids, matcher.identities).tobytes() for each in hidden)
        if (key := hash((index, photo.descriptors.tobytes(), unseen))) not in _matches:
            _matches[key] = match(matcher, photo, vector, hidden)
        return _matches[key]

    TorchEncoder.running, reading.find_features = running_once, find_once
    IndexMatcher.__call__ = match_once


def forget_matches() -> None:
    """Those of one herd are of no use with the next, and they are large."""
    _matches.clear()
