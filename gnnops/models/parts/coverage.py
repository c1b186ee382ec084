"""Which graphs a trained model has been tried on."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from gnnops.data import Dataset, Schema
from gnnops.models.parts.fingerprints import Fingerprints

_MOST_NODES, _MOST_CHECKED = 1_500_000, 2000  # beyond these, evenly spaced graphs stand for all
_OUTSIDE = 0.02  # the share of the validation graphs that are too few to vouch for any others


class Coverage(NamedTuple):
    """The training graphs' colours, and the least similarity to them that validation covered."""

    training: Fingerprints
    least: float

    @staticmethod
    def of(schema: Schema, data: Dataset, train: Tensor, validation: Tensor) -> "Coverage":
        """`data` is in the codes of `schema`."""
        kept, nodes = Fingerprints(schema), int(data.sizes()[train].sum())
        most = _MOST_NODES // (5 if data.mapped else 1)
        kept.keep(data[train[:: 1 + nodes // most]].whole)
        checked = data.sample(validation[:: 1 + len(validation) // _MOST_CHECKED])
        found = Coverage(kept, 0.0).nearest(checked)
        return Coverage(kept, float(found.quantile(_OUTSIDE, interpolation="lower")))

    def nearest(self, data: Dataset) -> Tensor:
        """Each graph's similarity to the training graph that is most like it."""
        blocks = (self.training.similarities_of(piece.whole) for piece in data.pieces())
        return torch.cat([block.amax(1) for own in blocks for block in own])


def judged(coverages: Sequence[Coverage], data: Dataset) -> tuple[Tensor, Tensor]:
    """For several runs: the similarity to the nearest graph that any of them was trained on, and
    whether that is less than their validation covered."""
    distinct: list[Coverage] = []
    for one in coverages:  # the seeds of one split share their graphs
        own = list(one.training.buffers())
        if not any(all(map(torch.equal, own, other.training.buffers())) for other in distinct):
            distinct.append(one)
    nearest = torch.stack([one.nearest(data) for one in distinct]).amax(0)
    return nearest, nearest < fmean(one.least for one in coverages) - 1e-6
