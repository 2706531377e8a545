import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import nearkin
from nearkin import InputError

seeds = st.integers(0, 10_000)


def long_tail(seed, identities=60):
    """Shuffled labels with gaps, from 1 to 200 images each; cameras; and three domains."""
    random = np.random.default_rng(seed)
    labels = random.permutation(
        np.repeat(7 * np.arange(identities), random.zipf(1.5, identities).clip(1, 200))
    )
    return labels, random.integers(4, size=len(labels)), np.array(["x", "y", "z"])[labels % 3]


def create(kind, seed, **options):
    labels, cameras, domains = long_tail(seed)
    arguments = {
        "Shuffled": (len(labels),),
        "ClassBalanced": (labels,),
        "Identity": (labels,),
        "Camera": (labels, cameras),
        "WeightedSet": (labels, domains, {"x": 3, "y": 2, "z": 1}),
        "Domain": (labels, domains),
    }[kind]
    return getattr(nearkin, f"{kind}Sampler")(*arguments, 24, seed=seed, **options)


KINDS = ["Shuffled", "ClassBalanced", "Identity", "Camera", "WeightedSet", "Domain"]


@pytest.mark.parametrize("kind", KINDS)
@given(seed=seeds, ranks=st.integers(1, 7), position=st.integers(0, 40))
def test_shared_promises(kind, seed, ranks, position):
    whole = create(kind, seed)
    length, expected = len(whole), []
    while len(expected) <= position:
        epoch = list(whole)
        assert len(epoch) == length > 0
        expected += epoch
    assert {len(batch) for batch in expected} == {24}
    assert list(whole) != epoch

    parts = [create(kind, seed, rank=rank, world_size=ranks) for rank in range(ranks)]
    for part in parts:
        part.seek(position)
        part.set_epoch(position // length)
        assert len(part) == len(expected) - position
    joined = [[index for piece in pieces for index in piece] for pieces in zip(*parts, strict=True)]
    assert joined == expected[position:]


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_data_loader(kind):
    state = np.random.get_state()[1].copy()
    sampler = create(kind, 3, draws_per_epoch=2000)
    expected = [sampler.global_batch(position).tolist() for position in range(84)]
    for workers in (0, 2):
        copy = pickle.loads(pickle.dumps(sampler))
        loader = DataLoader(range(10_000), batch_sampler=copy, num_workers=workers)
        assert len(loader) == 84
        assert [batch.tolist() for batch in loader] == expected
    assert (np.random.get_state()[1] == state).all()


@given(st.integers(1, 99), st.integers(1, 99), st.booleans())
def test_shuffled_covers_every_image(size, extra, shuffle):
    count = size + extra
    batches = list(nearkin.ShuffledSampler(count, size, shuffle=shuffle, seed=0))
    drawn = [index for batch in batches for index in batch]
    assert (sorted(drawn[:count]) if shuffle else drawn[:count]) == list(range(count))
    assert all(len(set(batch)) == size for batch in batches)


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 9))
def test_inference_sees_each_image_once(count, size, ranks):
    samplers = [
        nearkin.InferenceSampler(count, size, rank=r, world_size=ranks) for r in range(ranks)
    ]
    assert [i for sampler in samplers for batch in sampler for i in batch] == list(range(count))
    assert np.ptp([len(sampler.rows) for sampler in samplers]) <= 1
    whole = list(samplers[0])
    samplers[0].seek(1)
    assert len(samplers[0]) == len(whole[1:])
    assert list(samplers[0]) == whole[1:]


def test_class_balance_with_a_replaced_label():
    labels, *_ = long_tail(0)
    records = [{"kind": str(label)} for label in labels]
    sampler = nearkin.ClassBalancedSampler(
        records, 600, label_of=lambda r: r["kind"], draws_per_epoch=60_000, seed=0
    )
    drawn = np.concatenate(list(sampler))
    assert all(850 < count < 1150 for count in Counter(labels[drawn]).values())
    assert len(set(drawn)) > 0.95 * len(labels)


def groups_of(batch, labels, size=4):
    groups = np.reshape(batch, (-1, size))
    assert (labels[groups] == labels[groups[:, :1]]).all()
    return groups


@given(seeds, st.integers(1, 60), st.integers(1, 5), st.sampled_from(["drop", "complete"]))
def test_identity_batches(seed, per_batch, size, remainder):
    labels, *_ = long_tail(seed)
    counts, drawn = Counter(labels), Counter()
    sampler = nearkin.IdentitySampler(
        labels, per_batch * size, size, remainder=remainder, seed=seed
    )
    for batch in sampler:
        groups = groups_of(batch, labels, size)
        assert len(set(labels[groups[:, 0]])) == per_batch
        assert all(len(set(group)) == min(size, counts[labels[group[0]]]) for group in groups)
        drawn.update(batch)
    most = 1 if remainder == "drop" else 2
    assert all(times <= most for index, times in drawn.items() if counts[labels[index]] >= size)
    # No longer epoch could hold each identity at most once in a batch.
    groups = [max(1, (n if remainder == "drop" else n + size - 1) // size) for n in counts.values()]
    assert np.minimum(groups, len(sampler) + 1).sum() < (len(sampler) + 1) * per_batch


@pytest.mark.parametrize(
    ("remainder", "batches", "images"), [("drop", 10, 160), ("complete", 20, 240)]
)
def test_the_remainder(remainder, batches, images):
    epoch = list(nearkin.IdentitySampler(np.arange(240) % 40, 16, remainder=remainder, seed=0))
    assert (len(epoch), len(np.unique(epoch))) == (batches, images)


def test_an_identity_meets_new_partners():
    labels = np.arange(4000) % 200
    batches = [
        set(labels[b]) for b in nearkin.IdentitySampler(labels, 32, seed=0) if 0 in labels[b]
    ]
    assert len(set.union(*batches)) > 28  # of at most 5 × 7 + 1


@given(seeds)
def test_camera_groups_use_every_camera_they_can(seed):
    labels, cameras, _ = long_tail(seed)
    epoch = list(create("Camera", seed, draws_per_epoch=480))
    for group in groups_of(epoch, labels):
        own = labels == labels[group[0]]
        assert len(set(cameras[group])) == len(set(cameras[own]))
        assert len(set(group)) == min(4, own.sum())
    assert set(Counter(labels[np.ravel(epoch)]).values()) == {8}


@pytest.mark.parametrize(("kind", "shares"), [("WeightedSet", "xxxyyz"), ("Domain", "xxyyzz")])
@given(seed=seeds)
def test_sets_keep_their_shares(kind, shares, seed):
    labels, _, domains = long_tail(seed)
    for batch in create(kind, seed):
        firsts = groups_of(batch, labels)[:, 0]
        assert "".join(domains[firsts]) == shares
        assert len(set(labels[firsts])) == 6


def test_sets_draw_identities_in_proportion_to_their_images():
    labels = np.repeat(np.arange(30), [4, 8, 16] * 10)
    sampler = nearkin.WeightedSetSampler(
        labels, labels // 15, {0: 1, 1: 1}, 8, draws_per_epoch=2800, seed=0
    )
    assert (np.bincount(labels[np.ravel(list(sampler))]) == 10 * np.bincount(labels)).all()


def test_cameras_as_domains_keep_identities_of_every_domain():
    labels, cameras = np.repeat([1, 11, 1, 11], 4), np.repeat([11, 1, 1, 11], 4)
    epoch = list(nearkin.DomainSampler(labels, cameras, 8, seed=0))
    assert sorted(np.ravel(epoch)) == list(range(16))
    assert all(cameras[batch].tolist() == [1] * 4 + [11] * 4 for batch in epoch)
    groups_of(epoch, labels)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda y: nearkin.IdentitySampler(y, 18), "multiple of 4.*16 or 20"),
        (lambda y: nearkin.IdentitySampler(y, 64), "needs 16 identities.*has 10.*size of 40"),
        (lambda y: nearkin.DomainSampler(y, y % 2, 20), "multiple of 8.*16 or 24"),
        (lambda y: nearkin.DomainSampler(y, y > 0, 16), "from False, which has 1.*size of 8"),
        (lambda y: nearkin.WeightedSetSampler(y, y % 2, {0: 1}, 8), "each of"),
        (lambda y: nearkin.CameraSampler(y, y[:3], 8), "Expected 50 cameras"),
        (lambda y: nearkin.ShuffledSampler(5, 8), "at most 5"),
        (lambda y: nearkin.ClassBalancedSampler([], 8), "non-empty"),
    ],
)
def test_impossible_requests_are_refused_at_once(build, message):
    with pytest.raises(InputError, match=message):
        build(np.arange(50) % 10)
