"""DGCNN, which sorts the nodes and reads them as a sequence (Zhang et al., 2018)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least, require_own_head
from gnnops.nn import Linear
from gnnops.ops.aggregate import aggregate
from gnnops.plans.graph import Graph

_FIRST, _SECOND, _WINDOW = 16, 32, 5  # the channels of the two convolutions; the second's width
_LEAST = 2 * _WINDOW


class DGCNN(Stack):
    """Layers tanh(D⁻¹(A + I) Z W), and one more of width 1, whose joined states sort the nodes.

    The first of them are mapped to 16 channels, max-pooled in twos and convolved to 32 channels.
    The dense layer has (layers + 1) · hidden units.

    Args:
        kept: how many of a graph's sorted nodes are read, at least 10. By default, as many as 60%
            of the training graphs have at most.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 32,
        layers: int = 3,
        *,
        kept: int | None = None,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_own_head("DGCNN", shared)
        require_at_least(_LEAST, kept=kept)
        self.kept, self.pairs = kept, _WINDOW
        widths = [hidden] * (layers - 1) + [1]
        # The encoder is the first layer's W.
        self.maps = nn.ModuleList([nn.Identity(), *(Linear(hidden, one) for one in widths)])
        self.add_virtual_node(virtual_node, layers + 1)
        self.first = Linear(layers * hidden + 1, _FIRST)
        self.second = nn.Conv1d(_FIRST, _SECOND, _WINDOW)
        self.head[0] = nn.Linear(_SECOND, (layers + 1) * hidden)
        self.head[3] = nn.Linear((layers + 1) * hidden, schema.outputs or hidden)
        self._read((kept or _LEAST) // 2)
        self.register_load_state_dict_pre_hook(DGCNN._take_length)

    def meet(self, graphs: Batch) -> None:
        if self.kept is None and graphs.num_graphs:
            size = graphs.ptr.diff().kthvalue(math.ceil(0.6 * graphs.num_graphs)).values
            self._read(max(int(size), _LEAST) // 2)

    def _read(self, pairs: int) -> None:
        """Resizes the dense layer for so many pairs of nodes. Its weight stays the same object."""
        dense: Any = self.head[0]
        if pairs != self.pairs:
            self.pairs, dense.in_features = pairs, (pairs - _WINDOW + 1) * _SECOND
            resized = dense.weight.new_empty(dense.out_features, dense.in_features)
            dense.weight.data, dense.weight.grad = resized, None
            dense.reset_parameters()

    def _take_length(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if self.kept is None and (weight := state.get(f"{prefix}head.0.weight")) is not None:
            self._read(weight.size(1) // _SECOND + _WINDOW - 1)

    def states(self, batch: Batch) -> list[Tensor]:
        x, between, found = self.encode_nodes(batch), self.between_layers(batch), []
        counts = batch.graph.in_degree()[:, None] + 1
        for linear in self.maps:
            x = (aggregate(linear(between(x)), batch.graph, self_weight=1.0) / counts).tanh()
            found.append(x)
        return found

    def embed_nodes(self, batch: Batch) -> Tensor:
        """The joined states, padded to the width of the dense layer."""
        return F.pad(torch.cat(self.states(batch), 1), (0, self.hidden - 1))

    def embed(self, batch: Batch) -> Tensor:
        states = self.states(batch)
        # The map acts on single nodes, so it can come before the padding, where it gives its bias.
        x = self.first(F.pad(torch.cat(states, 1), (0, 0, 0, 1))).relu()
        rows = sorted_nodes([one[:, -1] for one in states], batch.graph, 2 * self.pairs)
        x = x.index_select(0, rows.flatten()).unflatten(0, (-1, self.pairs, 2)).amax(2)
        return self.second(x.transpose(1, 2)).relu().flatten(1)


def sorted_nodes(keys: list[Tensor], graph: Graph, count: int) -> Tensor:
    """[B, count]: each graph's nodes by falling last key, with ties going to the earlier keys, and
    then N. Keys are rounded, as the order of a sum must not break a tie."""
    order = torch.arange(graph.num_nodes, device=graph.device)
    for key in [*((one.detach().double() * -(2**20)).round() for one in keys), graph.batch]:
        order = order[key[order].argsort(stable=True)]
    ptr = graph.ptr
    places = ptr[:-1, None] + torch.arange(count, device=graph.device)
    ends = torch.cat([order, ptr[-1:]])
    return ends[torch.where(places < ptr[1:, None], places, ptr[-1:])]
