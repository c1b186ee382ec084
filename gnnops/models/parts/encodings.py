"""The options `cycles` and `walks`, which every network has."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops.data import Batch
from gnnops.models.structure import Structure
from gnnops.nn.rescale import Rescale
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph
from gnnops.structure import encodings

_WALK_SCALE = 0.3  # of the standardised return probabilities


def _nodes(batch: Batch, cycles: int) -> Tensor:
    return encodings.node_encodings(batch.graph, cycles)


def _edges(batch: Batch, cycles: int) -> Tensor:
    return encodings.edge_encodings(batch.graph, cycles)


def _returns(batch: Batch, walks: int) -> Tensor:
    return encodings.return_probabilities(batch.graph, walks)


def _weights(columns: int, width: int) -> nn.Parameter:
    """No product reads an empty one, so DistributedDataParallel must not wait for it."""
    return nn.Parameter(torch.randn(columns, width) / max(columns, 1) ** 0.5, bool(columns))


class Encodings(nn.Module):
    """Linear maps of the cycle counts and return probabilities that the budget allows.

    Attributes:
        lengths: the longest cycles and walks that are computed, which are saved with the weights.
    """

    lengths: Tensor

    def __init__(self, cycles: int, walks: int, width: int) -> None:
        super().__init__()
        if not (cycles == 0 or 3 <= cycles <= 16):
            raise ValueError(f"cycles must be 0, or a length from 3 to 16, not {cycles}")
        self.wanted, self.width = (cycles, walks), width
        self.from_nodes = _weights(bool(cycles) * (encodings.DEGREES + 2 * cycles - 4), width)
        self.from_walks, self.units = _weights(walks, width), Rescale(walks)
        self.from_edges: nn.Parameter | None = None
        self.register_buffer("lengths", torch.tensor(self.wanted))
        self.register_load_state_dict_post_hook(Encodings._follow_lengths)
        self._follow_lengths()

    def read_edges(self) -> None:
        """For a network whose layers take the edges' vectors."""
        if self.wanted[0] and self.from_edges is None:
            self.from_edges = _weights(2 * self.wanted[0] - 4, self.width)
            self._follow_lengths()

    def afford(self, graph: Graph) -> None:
        self.lengths.copy_(torch.tensor(encodings.affordable(graph, *self.lengths.tolist())))
        self._follow_lengths()

    def adapt_to(self, batch: Batch) -> None:
        if walks := int(self.lengths[1]):
            self.units.standardise(F.pad(_returns(batch, walks), (0, self.wanted[1] - walks)))

    def notes(self) -> list[str]:
        """What the budget left out."""
        kinds = ("cycles", "nodes"), ("return probabilities", "steps")
        return [
            f"{what} are too costly on these graphs, so it takes "
            + (f"those of up to {length} {unit} and not {wanted}" if length else "none")
            for (what, unit), length, wanted in zip(
                kinds, self.lengths.tolist(), self.wanted, strict=True
            )
            if length < wanted
        ]

    def _follow_lengths(self, *_: Any) -> None:
        (cycles, walks), self.structure = self.lengths.tolist(), []
        if self.wanted[0]:
            self.structure.append(Structure("node_cycles", partial(_nodes, cycles=cycles), "node"))
        if self.from_edges is not None:
            self.structure.append(Structure("edge_cycles", partial(_edges, cycles=cycles), "edge"))
        if self.wanted[1]:
            self.structure.append(Structure("returns", partial(_returns, walks=walks), "node"))

    def of_nodes(self, batch: Batch) -> Tensor:
        columns = [_filled(batch.node_cycles, self.from_nodes)] if self.wanted[0] else []
        if self.wanted[1]:
            columns.append(self.units(_filled(batch.returns, self.from_walks)) * _WALK_SCALE)
        return linear(torch.cat(columns, 1), torch.cat([self.from_nodes, self.from_walks]).T)

    def with_edges(self, batch: Batch, x: Tensor) -> Tensor:
        if self.from_edges is None:
            return x
        return x + linear(_filled(batch.edge_cycles, self.from_edges), self.from_edges.T)


def _filled(columns: Tensor, weights: Tensor) -> Tensor:
    """With zeros for what the budget left out."""
    missing = weights.size(0) - columns.size(1)
    return (F.pad(columns, (0, missing)) if missing else columns).to(weights.dtype)
