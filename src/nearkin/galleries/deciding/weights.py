"""A rule's weights, by logistic regression: was a photo's first identity right, or a stranger's?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.galleries.deciding.rules import Cues, Reals, Rule, fisher_z, rivalry

USUAL_DETAILS = 0.4  # their weight, where none can be fitted

_DETAILS = (0.05, 1.6)  # the least weight and the most
_MOST_RIVALRY = 0.6  # both weights together; nearer 1, enrolled identities stop playing strangers
_USUAL_SCORE = 0.7  # as a quantile of known photos'
_ROUNDS = 2  # the details' weight says who the rivals are, and they say what it should be
_COST_OF_A_STRANGER = 5  # beside a known photo's, since the bar lies among the highest strangers
_NEWTON_STEPS = 8


class Terms(NamedTuple):
    """Which of a rule's weights may be above 0."""

    details: bool
    rivals: bool


def fit_rule(known: Cues, strangers: Cues, terms: Terms) -> Rule:
    """A known photo's own identity is in its first column."""
    rule = Rule()
    if terms.details:
        ceiling = np.quantile(fisher_z(known.scores[:, 0]), _USUAL_SCORE)
        rule = Rule(USUAL_DETAILS, ceiling=round(float(ceiling), 3))
    for _ in range(_ROUNDS * terms.details):
        right, wrong = _columns(rule, known, True), _columns(rule, strangers, False)
        of_score, of_details, *_ = _regress(*(x[:, : 2 + 2 * terms.rivals] for x in (right, wrong)))
        weight = np.clip(of_details / max(of_score, 1e-9), *_DETAILS)
        rule = replace(rule, details=round(float(weight), 3))
    if not terms.rivals:
        return rule
    right, wrong = _columns(rule, known, True), _columns(rule, strangers, False)
    joined = (np.c_[x[:, 0] + rule.details * x[:, 1], x[:, 2:]] for x in (right, wrong))
    of_support, *of_rivals = _regress(*joined)
    if of_support <= 0:
        return rule
    rivals = np.maximum(-np.array(of_rivals) / of_support, 0)
    rivals *= _MOST_RIVALRY / max(rivals.sum(), _MOST_RIVALRY)
    runner_up, crowd = rivals.round(3).tolist()
    return replace(rule, runner_up=runner_up, crowd=crowd)


def _columns(rule: Rule, cues: Cues, only_if_right: bool) -> Reals:
    """(photos, 4): the first identity's score and evidence, its runner-up, and its crowd."""
    firsts, own, rivals = rule.contest(cues)
    columns = np.column_stack([rule.capped(own.scores), own.evidence, *rivalry(rivals)])
    return columns[firsts == 0] if only_if_right else columns


def _regress(right: Reals, wrong: Reals) -> Reals:
    """Each column's weight. A ridge keeps them finite where the two kinds do not overlap."""
    rows = np.concatenate([right, wrong])
    spreads = rows.std(0) + 1e-9
    inputs = np.c_[(rows - rows.mean(0)) / spreads, np.ones(len(rows))]
    is_right = np.arange(len(rows)) < len(right)
    costs = np.where(is_right, 1, _COST_OF_A_STRANGER)
    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        curvature = inputs.T * (costs * chances * (1 - chances)) @ inputs + np.eye(len(weights))
        weights += np.linalg.solve(curvature, inputs.T @ (costs * (is_right - chances)) - weights)
    found: Reals = weights[:-1] / spreads
    return found
