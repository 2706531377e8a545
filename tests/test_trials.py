"""Short runs that choose what the user left open."""

import signal
import tomllib

import numpy as np
import pytest

import nearkin
from helpers import TINY, losses
from nearkin import InputError
from nearkin.metrics.intervals import sums_by_identity
from nearkin.metrics.picking import leads, optimism
from nearkin.planning.moves import MOVES, Move
from nearkin.runs import trials
from nearkin.runs.listeners.trial import TrialScores
from nearkin.settings.config import requested_settings
from nearkin.settings.train import TRAIN_OPTIONS

OPTIONS = {**TINY, "steps": 80, "trials": 4, "log_every": 1, "validate_every": 80}


@pytest.fixture
def known_moves(monkeypatch):
    moves = [
        Move("another size", lambda now: {"size": (48, 48)}, ("size",)),
        Move("a useful rate", lambda now: {"lr": 1e-2}, ("lr",)),
        Move("no learning", lambda now: {"lr": now["lr"] * 1e-7}, ("lr",)),
        Move("something impossible", lambda now: {"neck": "bn"}, ("neck",)),
        Move("one too many", lambda now: {"jitter": 0.1}, ("jitter",)),
    ]
    monkeypatch.setattr(trials, "MOVES", moves)


@pytest.mark.usefixtures("known_moves")
@pytest.mark.slow
def test_trials_choose_resume_and_are_allowed_for(beetles, tmp_path, monkeypatch, messages):
    score = TrialScores.__call__

    def stop_once_in_the_second_trial(scorer, event):
        if scorer.path.parent.name == "2" and event.step == 25:
            monkeypatch.setattr(TrialScores, "__call__", score)
            signal.raise_signal(signal.SIGTERM)
        score(scorer, event)

    monkeypatch.setattr(TrialScores, "__call__", stop_once_in_the_second_trial)
    with pytest.raises(nearkin.Stopped):
        nearkin.train(beetles, tmp_path / "run", **OPTIONS)
    with pytest.raises(InputError, match="started with other data or settings"):
        nearkin.train(beetles, tmp_path / "run", **OPTIONS, seed=1)
    summary = nearkin.train(beetles, tmp_path / "run", **OPTIONS)

    outcomes = [(trial["title"], trial["outcome"].split(":")[0]) for trial in summary["trials"]]
    assert outcomes == [
        ("the defaults", "adopted"),
        ("a useful rate", "adopted"),
        ("no learning", "dropped early"),
        ("something impossible", "failed"),
    ]
    assert sum(message.startswith("Trial 1,") for message in messages) == 1
    assert any("should take at most about" in message for message in messages)
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["lr"] == 1e-2
    assert "A useful rate" in (tmp_path / "run/report.html").read_text()

    plain = nearkin.train(beetles, tmp_path / "plain", **OPTIONS | {"trials": None}, lr=1e-2)
    assert losses(tmp_path / "plain") == losses(tmp_path / "run")
    allowed = plain["expected_recall_at_1"] - summary["expected"]["optimism"]
    assert summary["expected_recall_at_1"] == pytest.approx(allowed)
    assert "for picking among trials" in summary["verdict"]
    assert nearkin.train(beetles, tmp_path / "run", **OPTIONS) == summary


def test_trials_need_something_to_validate_on(beetles, tmp_path):
    with pytest.raises(InputError, match="Give some as --validate"):
        nearkin.train(beetles / "beetle-0000", tmp_path / "run", **OPTIONS | {"batch_size": 4})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.title)
def test_each_move_changes_a_setting_that_the_user_can_fix(move, trained):
    now = tomllib.loads((trained / "config.toml").read_text())
    now |= {"weights": "pretrained", "augment": "photos"}
    changes = requested_settings(move.propose(now), TRAIN_OPTIONS)
    assert any(changes[name] != now.get(name) for name in set(changes) & set(move.fixed_by))


def test_the_allowance_removes_the_luck_of_picking():
    """Equally good models, so all of the best one's lead is luck."""
    random, labels = np.random.default_rng(0), np.arange(20)
    luck, allowed, adopted = [], [], 0
    for _ in range(60):
        scores = random.normal(0.5, 0.1, (6, 20))
        models = [sums_by_identity(labels, row) for row in scores]
        luck.append(scores.mean(1).max() - 0.5)
        allowed.append(optimism(models, models))
        adopted += leads(models[0], models[1])
    assert 0.75 * np.mean(luck) < np.mean(allowed) < 1.25 * np.mean(luck)
    assert 3 <= adopted <= 16
