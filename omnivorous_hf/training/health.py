"""Noticing a run that has gone wrong."""

import math

from ..model.errors import InputError

COLLAPSED_SPREAD = 0.02


class Diverged(InputError):
    """The weights are of no use any more."""


def check_measures(measures: dict[str, float]) -> None:
    if not all(map(math.isfinite, measures.values())):
        raise Diverged(f"the loss is not a number at step {measures['step']}.")
    if measures["spread"] < COLLAPSED_SPREAD:
        raise Diverged(f"the features collapsed at step {measures['step']}: all scenes look alike.")
