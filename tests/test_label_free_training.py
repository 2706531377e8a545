import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image, ImageEnhance

import nearkin
from helpers import (
    LABEL_FREE,
    TINY,
    flat,
    losses,
    on_ranks,
    plan_run,
    relative_error,
    training_lines,
)
from nearkin import InputError
from nearkin.clustering.points import gathered
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table
from nearkin.methods import label_free
from nearkin.training.checkpoints import Checkpoint, list_checkpoints, save_checkpoint
from nearkin.training.stepping import Stepper

SMALL = {**TINY, "projector": "64-32", "local_projector": "16-8"}
CASES = {
    "cluster": {"method": "cluster", "sample_rate": 0.5},
    "deepcluster": {"method": "deepcluster", "small_views": 2, "size": 48},
    "vicreg": {"method": "vicreg", "neighbors": 3, "probe": True},
    "vicregl": {"method": "vicregl", "size": 64, "small_views": 1, "augment": "photos"},
    "vicregl on a ViT, with an idle rank": {
        "method": "vicregl",
        "backbone": "test_vit",
        "batch_size": 2,
    },
}


def relabelled(beetles, path, label_of):
    records = read_catalog(beetles)
    write_table(
        path, (r._replace(path=str(beetles / r.path), label=label_of(r.label)) for r in records)
    )
    return path


@pytest.fixture(scope="module")
def unlabelled(beetles, tmp_path_factory):
    return relabelled(beetles, tmp_path_factory.mktemp("flat") / "t.csv", lambda _: "")


def last_tensors(run):
    return Checkpoint.open(list_checkpoints(run / "checkpoints")[0]).read_shared()


def first_gradients(data, folder):
    """One process clusters and saves that; any later call starts from what it saved."""
    results = {}
    for name, options in CASES.items():
        method = plan_run(data, **SMALL | options, holdout=0, steps=9).create_method()
        stepper = Stepper(method)
        if saved := list_checkpoints(folder / name):
            stepper.state.restore(Checkpoint.open(saved[0]), method.before_restore)
        else:
            method.initialize()
            method.before_round(0)
            save_checkpoint(folder / name, 0, stepper.state.shared(), stepper.state.shards(), {})
        loss = stepper.accumulate_gradients([method.load(0, method.images_for(0))])["loss"]
        trained = [p.grad.flatten() for p in method.network.parameters() if p.grad is not None]
        results[name] = [torch.tensor(loss), torch.cat(trained)]
        if name == "cluster":
            results[name].append(gathered(method.head.centers.grad.to_dense()))
        if name == "deepcluster":
            results[name].append(gathered(method.bank))
    return results


@pytest.mark.slow
def test_gradients_agree_on_any_number_of_processes(beetles, tmp_path):
    alone = first_gradients(beetles, tmp_path)
    for processes in (2, 3):
        for results in on_ranks(processes, first_gradients, beetles, tmp_path):
            for name, expected in alone.items():
                errors = map(relative_error, results[name], expected)
                assert max(errors) < 1e-3, (name, processes)


def train_each(data, folder):
    return [
        nearkin.train(data, folder / name, **SMALL, method=name, steps=4, rounds=2, **options)
        for name, options in (("cluster", {}), ("deepcluster", {}), ("vicreg", {"neighbors": 2}))
    ]


def test_rounds_run_on_several_processes(unlabelled, tmp_path):
    for summary in on_ranks(2, train_each, unlabelled, tmp_path)[0]:
        assert summary["finished"]
        assert summary["health"]["effective_rank"] > 2


def test_a_flat_folder_just_trains(unlabelled, tmp_path, messages):
    summary = nearkin.train(unlabelled, tmp_path, **SMALL, epochs=8, lr=5e-3)
    assert any("Chose --method vicreg: there are no classes" in message for message in messages)
    assert "quality was not measured" in summary["verdict"]
    assert not summary["collapsed"]
    assert nearkin.load(tmp_path).threshold is None
    assert nearkin.load(tmp_path).dim == SMALL["dim"]
    assert "Clusters" in (tmp_path / "report.html").read_text()
    first, *_, last = training_lines(tmp_path)
    assert last["loss"] < 0.8 * first["loss"]
    assert last["invariance"] < first["invariance"]


@pytest.mark.parametrize("method", LABEL_FREE)
def test_a_named_method_never_trains_on_labels(method, beetles, unlabelled, tmp_path):
    options = {**SMALL, "method": method, "steps": 4, "rounds": 1, "log_every": 1}
    nearkin.train(beetles, tmp_path / "with", **options, holdout=0, probe=True)
    nearkin.train(unlabelled, tmp_path / "without", **options, validate=beetles, probe=True)
    assert losses(tmp_path / "with") == losses(tmp_path / "without")
    assert training_lines(tmp_path / "with")[-1]["probe_top5"] > 0
    assert (tmp_path / "without/metrics.jsonl").read_text().count('"probe": {"top1"') == 2


def patterns(identities):
    """Coloured patterns, each photographed five times at some angle and in some light."""
    random = np.random.default_rng(identities.start)
    for identity in identities:
        pattern = Image.fromarray(random.integers(60, 196, (3, 3, 3), dtype=np.uint8))
        for _ in range(5):
            turned = pattern.resize((48, 48)).rotate(random.uniform(-20, 20)).crop((8, 8, 40, 40))
            lit = ImageEnhance.Brightness(turned).enhance(random.uniform(0.5, 1.3))
            yield ImageEnhance.Contrast(lit).enhance(random.uniform(0.5, 1.5)), identity


def test_training_without_labels_improves_retrieval_of_new_identities(tmp_path):
    """The last model is kept, whatever it scores."""
    images = [image for image, _ in patterns(range(100))]
    options = {**TINY, "dim": 32, "projector": "64-64", "jitter": 0.6, "lr": 5e-3, "steps": 100}
    options |= {"validate": list(patterns(range(100, 130))), "validate_every": 100, "keep": "last"}
    summary = nearkin.train(images, tmp_path, **options)
    assert summary["method"] == "vicreg"
    assert summary["after"]["map"] > summary["before"]["map"] + 0.15, summary["verdict"]


def test_partly_labelled_data(beetles, tmp_path, messages):
    table = relabelled(beetles, tmp_path / "t.csv", lambda label: label * (label < "beetle-0010"))
    nearkin.train(table, tmp_path / "run", **SMALL, steps=8, holdout=0)
    reason = "only 25% of the images have a label, and it trains on the rest too"
    assert f"Chose --method cluster: {reason}." in messages
    labels = last_tensors(tmp_path / "run")["labels"]
    assert labels[:60].tolist() == [row // 6 for row in range(60)]
    assert labels[60:].max() > 10
    lines = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    unassigned = [line["round"]["unassigned_share"] for line in lines if "round" in line]
    assert unassigned[0] == 0.75 > 0.1 > unassigned[-1]


@pytest.mark.parametrize(
    ("asked", "freezes", "blend"),
    [
        ({"augment": "photos"}, True, 0),
        ({"augment": "photos", "method": "deepcluster"}, True, 0),
        ({"augment": "photos", "freeze_norms": False}, False, 0.5),
        ({"augment": "drawings"}, False, 0),
        ({**TINY, "augment": "photos"}, False, 0),
    ],
)
def test_a_small_set_stays_near_its_start(asked, freezes, blend, trained, unlabelled):
    plan = plan_run(unlabelled, **{"weights": trained} | asked)
    assert (plan.setup.tuning.freeze_norms, plan.settings.blend) == (freezes, blend)


@pytest.mark.parametrize(("known", "freezes"), [(10, True), (30, False)])
def test_so_does_one_with_few_labels(known, freezes, trained, beetles, tmp_path):
    table = relabelled(beetles, tmp_path / "t.csv", lambda x: x if int(x[-4:]) < known else "")
    plan = plan_run(table, weights=trained, augment="photos", holdout=0)
    assert (plan.method_name, plan.setup.tuning.freeze_norms) == ("cluster", freezes)


@pytest.mark.parametrize(("asked", "is_upright"), [({}, False), ({"degrees": 0}, True)])
def test_crops_can_be_kept_upright(asked, is_upright, unlabelled):
    augmentation = plan_run(unlabelled, **TINY | {"augment": "photos"}, **asked).setup.augmentation
    grid = augmentation.view(torch.zeros(8, 32, 32, 3), (32, 32), range(8), 0).grid
    assert torch.allclose(grid[:, :, 0, 1], grid[:, :, -1, 1], atol=1e-5) == is_upright


@pytest.fixture(scope="module")
def vit(beetles, tmp_path_factory):
    run = tmp_path_factory.mktemp("vit")
    nearkin.train(beetles, run, **TINY | {"backbone": "test_vit"}, steps=1, holdout=0)
    return run


@pytest.mark.parametrize(
    ("fewest", "asked", "neighbors", "solves"),
    [(1000, {}, 0, False), (100, {}, 5, True), (100, {"whitening": 1}, 5, False)],
)
def test_a_transformer_trusts_its_neighbours(
    fewest, asked, neighbors, solves, vit, unlabelled, monkeypatch
):
    monkeypatch.setattr(label_free, "FEWEST_FOR_NEIGHBORS", fewest)
    chosen = plan_run(unlabelled, weights=vit, augment="photos", **asked).settings
    assert (chosen.blend, chosen.neighbors, chosen.solve_neck) == (0.7, neighbors, solves)


def test_a_solved_neck_is_that_of_tuning_the_neck_alone(vit, unlabelled, tmp_path):
    still = {"steps": 1, "lr": 1e-12, "projector": 16, "precision": "fp32"}
    asked = {"solved": still | {"solve_neck": True}, "whitened": still, "neck": {"tune": "neck"}}
    paths = [record.path for record in read_catalog(unlabelled)]
    cosines = {}
    for name, settings in asked.items():
        nearkin.train(unlabelled, tmp_path / name, weights=vit, dim=24, **settings)
        vectors = torch.from_numpy(nearkin.load(tmp_path / name).embed(paths))
        cosines[name] = vectors @ vectors.T
    assert relative_error(cosines["solved"], cosines["neck"]) < 0.01
    assert relative_error(cosines["whitened"], cosines["neck"]) > 0.1


def test_the_saved_model_blends_and_whitens(trained, unlabelled, tmp_path):
    options = {"blend": 0.5, "steps": 3, "projector": 16, "whitening": 1}
    nearkin.train(unlabelled, tmp_path, weights=trained, **options)
    start, saved = (
        safetensors.torch.load_file(r / "model.safetensors") for r in (trained, tmp_path)
    )
    key = "backbone.conv1.0.weight"
    moved = last_tensors(tmp_path)[f"network.embedder.{key}"] - start[key]
    assert relative_error(saved[key] - start[key], moved / 2) < 1e-2
    assert saved.keys() == start.keys()  # no projector
    vectors = nearkin.load(tmp_path).embed([r.path for r in read_catalog(unlabelled)])
    spreads = torch.linalg.svdvals(torch.from_numpy(vectors))
    assert spreads[0] < 2.5 * spreads[-1]


def test_an_earlier_model_is_the_one_to_beat(trained, beetles, unlabelled, tmp_path):
    summary = nearkin.train(
        unlabelled, tmp_path, weights=trained, validate=beetles, steps=1, projector=16
    )
    assert flat(summary["before"]) == pytest.approx(flat(nearkin.evaluate(trained, beetles)))


def test_a_forced_collapse_is_reported(trained, unlabelled, tmp_path, messages):
    options = {"variance_weight": 0, "covariance_weight": 0, "weight_decay": 30, "lr": 0.03}
    summary = nearkin.train(
        unlabelled, tmp_path, weights=trained, steps=40, projector=16, **options
    )
    assert summary["collapsed"]
    assert summary["verdict"].startswith("Training collapsed")
    assert any("have collapsed" in message for message in messages)


def test_a_graph_without_clusters(unlabelled, tmp_path):
    with pytest.raises(InputError, match=r"fewer than two clusters\. Change --graph-eps"):
        nearkin.train(
            unlabelled, tmp_path, **SMALL, method="cluster", clustering="graph", graph_eps=1e-4
        )


def test_the_rate_scales_with_the_batch(unlabelled, tmp_path):
    options = {"optimizer": "lars", "base_lr": 0.8, "accumulate": 2, "warmup": 0}
    nearkin.train(unlabelled, tmp_path, **SMALL, **options, steps=1)
    assert training_lines(tmp_path)[0]["lr"] == pytest.approx(0.8 * 64 / 256)
