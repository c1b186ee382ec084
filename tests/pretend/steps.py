"""Counting what one step of training does."""

from contextlib import suppress
from unittest import mock

from gnnops.training.optimizers import Descent


class _Enough(Exception):
    pass


def in_a_step(fit, *counters, finish=False):
    """What `counters` gain from the end of the first step of fit() to the end of the second."""
    seen, step = [], Descent.step

    def noted(*arguments):
        loss = step(*arguments)
        seen.append([counter.copy() for counter in counters])
        if len(seen) == 2 and not finish:
            raise _Enough
        return loss

    with mock.patch.object(Descent, "step", noted), suppress(_Enough):
        fit()
    return [after - before for before, after in zip(*seen[:2], strict=True)]
