"""Layers on the k-tuples of a `TupleSpace`."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from gnnops.nn.dense import MLP, BatchNorm, Linear
from gnnops.ops.linear import linear
from gnnops.ops.tuple_aggregate import spread_locally, tuple_aggregate
from gnnops.ops.tuple_matmul import tuple_matmul
from gnnops.ops.tuple_space import TupleSpace


class TupleEncoder(nn.Module):
    """Embeds atomic types, as a sum over each two positions of their nodes, edge and equality."""

    def __init__(self, k: int, width: int) -> None:
        super().__init__()
        if k < 2:
            raise ValueError(f"k must be at least 2, not {k}")
        self.pairs = list(combinations(range(k), 2))
        self.from_nodes = nn.ModuleList(Linear(width, 2 * width, bias=False) for _ in self.pairs)
        self.from_edges = nn.ModuleList(Linear(width, width) for _ in self.pairs)
        self.equal = nn.Parameter(torch.randn(len(self.pairs), width))
        # Most tuples have only their nodes' terms. If those dominate, all tuples start on the same
        # side of every ReLU, and the untrained network is as weak as a linear one.
        for weight in self.from_nodes.parameters():
            weight.data /= 8

    def forward(self, x: Tensor, edge_attr: Tensor, space: TupleSpace) -> Tensor:
        """x [N, C] and edge_attr [E, C] → [T, C]."""
        pairs, lifted = space.lower(2), []
        for i, positions in enumerate(self.pairs):
            first, second = self.from_nodes[i](x).chunk(2, 1)
            table = pairs.lift(first, 0) + pairs.lift(second, 1)
            pairs.lift_edges(self.from_edges[i](edge_attr), into=table)
            pairs.lift_diagonal(self.equal[i].expand_as(x), into=table)
            lifted.append(space.lift(table, positions))
        return sum(lifted[1:], lifted[0])


def _by_columns(mlp: MLP, parts: Sequence[Tensor]) -> list[Tensor]:
    """The terms of the MLP's first linear map of the parts, which need not then be joined."""
    rows = [part.flatten(1) for part in parts]
    weights = mlp.get_parameter("0.weight").split([part.size(1) for part in rows], 1)
    return [linear(part, weight) for part, weight in zip(rows, weights, strict=True)]


def _after_first(mlp: MLP, x: Tensor) -> Tensor:
    for layer in list(mlp)[1:]:
        x = layer(x)
    return x


class TupleConv(nn.Module):
    """One round of a k-WL network (Morris et al., 2020): [T, C] → [T, C].

    With s_j the sums of `tuple_aggregate` at position j, one for each of `scopes`:

        lean:       h' = MLP[h ‖ s_1 ‖ … ‖ s_k]
        published:  h' = MLP[MLP_1((1 + ε_1) h + s_1) ‖ … ‖ MLP_k((1 + ε_k) h + s_k)]

    Both have the same power. ["local"] gives δ-k-LGNN, ["local", "nonlocal"] δ-k-GNN, and ["all"]
    k-WL-GNN.
    """

    def __init__(
        self, k: int, width: int, scopes: Sequence[str] = ("local",), update: str = "lean"
    ) -> None:
        super().__init__()
        if update not in ("lean", "published"):
            raise ValueError(f"update must be 'lean' or 'published', not {update!r}")
        self.scopes, self.lean = list(scopes), update == "lean"
        sums = k * len(scopes)
        if not self.lean:
            self.eps = nn.Parameter(torch.zeros(sums))
            self.each = nn.ModuleList(MLP(width, width, width) for _ in range(sums))
        self.mlp = MLP((sums + self.lean) * width, width, width)
        if self.lean:  # a sum over a whole line starts no louder than a local one
            columns = next(self.mlp.parameters()).data[:, width:].chunk(len(scopes), 1)
            for scope, weight in zip(scopes, columns, strict=True):
                weight /= 1 if scope == "local" else 64

    def forward(self, x: Tensor, space: TupleSpace) -> Tensor:
        parts = [
            tuple_aggregate(x, space, scope, include_self=self.lean and i == 0)
            for i, scope in enumerate(self.scopes)
        ]
        if not self.lean:
            sums = [one for part in parts for one in part.unbind(1)]
            parts = [mlp(sums[i] + (1 + self.eps[i]) * x) for i, mlp in enumerate(self.each)]
        if len(parts) == 1:
            return self.mlp(parts[0].flatten(1))
        first, *others = _by_columns(self.mlp, parts)
        return _after_first(self.mlp, sum(others, first))


class CountingTupleConv(nn.Module):
    """δ-k-LGNN⁺'s round: as the lean `TupleConv`, but a message at position j is
    ReLU(h + w_j log c_j), c_j being the number of tuples of the sender's colour on that line."""

    def __init__(self, k: int, width: int) -> None:
        super().__init__()
        self.from_counts = nn.Parameter(torch.randn(k, width) / 4)
        self.mlp = MLP((k + 1) * width, width, width)

    def forward(self, x: Tensor, space: TupleSpace, counts: Tensor) -> Tensor:
        """counts is [T, k]. The graph must be undirected."""
        logs = counts.to(x.dtype).log()
        messages = [
            torch.addcmul(x, logs[:, j, None], w).relu_() for j, w in enumerate(self.from_counts)
        ]
        # The first linear map commutes with the sums, and after it one pass adds them all.
        mapped = torch.stack(_by_columns(self.mlp, [x, *messages]), 1)
        return _after_first(self.mlp, spread_locally(mapped, space))


class PPGNBlock(nn.Module):
    """X' = Linear[X ‖ tuple_matmul(MLP₁ X, MLP₂ X)], normalised and rectified."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.left, self.right = MLP(width, width, width), MLP(width, width, width)
        self.from_own, self.from_product = (Linear(width, width, bias=False) for _ in range(2))
        self.from_product.weight.data *= 4  # makes up for what the two MLPs lose at the start
        self.norm = BatchNorm(width, relu=True)

    def forward(self, x: Tensor, space: TupleSpace) -> Tensor:
        product = tuple_matmul(self.left(x), self.right(x), space)
        return self.norm(self.from_own(x) + self.from_product(product))
