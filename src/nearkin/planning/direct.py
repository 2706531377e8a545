"""The plan of a student's rival: the same network, trained on the labels without a teacher."""

from typing import Any

import torch

from nearkin.methods.supervised import Supervised
from nearkin.planning.completing import complete_plan
from nearkin.planning.plan import EarlierStart, Inputs, Plan, RunData
from nearkin.planning.starting_model import create_starting_model, rebuild_model
from nearkin.settings.request import Request
from nearkin.training.setup import LabelUse, Situation


def plan_direct_training(
    student: Plan[Any],
    request: Request,
    inputs: Inputs,
    device: torch.device,
    earlier: EarlierStart | None,
) -> Plan[Any]:
    """It trains and validates on the student's images. Collective."""
    preset = request.resolve("augment")
    if earlier is None:
        size = student.setup.embedder.spec.size
        embedder = create_starting_model(request, inputs, preset, lambda: size)
    else:
        embedder = rebuild_model(request, inputs, earlier.spec)
    split = student.split._replace(training=student.split.training.labelled())
    situation = Situation(
        split.training, LabelUse.REQUIRED, embedder.to(device), student.setup.is_pretrained, preset
    )
    data = RunData.of(student.sets, split, student.inherited)
    return complete_plan(request, data, situation, "supervised", Supervised, Supervised.resolve)
