"""Layers on the k-tuples of a `TupleSpace`."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from gnnops.nn.dense import MLP, BatchNorm, Linear, blocks_of, normalise_sum, of_parts, run_blocks
from gnnops.ops.dense import TupleSums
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

    def terms(self, i: int, x: Tensor, edge_attr: Tensor) -> tuple[Tensor, ...]:
        """For the i-th two positions: the vectors of either node, of an edge, and of equality."""
        return *self.from_nodes[i](x).chunk(2, 1), self.from_edges[i](edge_attr), self.equal[i]

    def forward(self, x: Tensor, edge_attr: Tensor, space: TupleSpace) -> Tensor:
        """x [N, C] and edge_attr [E, C] → [T, C]."""
        pairs, lifted = space.lower(2), []
        for i, positions in enumerate(self.pairs):
            first, second, on_edges, equal = self.terms(i, x, edge_attr)
            table = pairs.lift(first, 0) + pairs.lift(second, 1)
            pairs.lift_edges(on_edges, into=table)
            pairs.lift_diagonal(equal.expand_as(x), into=table)
            lifted.append(space.lift(table, positions))
        return sum(lifted[1:], lifted[0])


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

    def is_local(self) -> bool:
        """Whether its MLP reads a tuple's state and its local sums, and nothing else."""
        return self.lean and self.scopes == ["local"]

    def forward(self, x: Tensor, space: TupleSpace) -> Tensor:
        if self.is_local() and (blocks := blocks_of(self.mlp)):
            return run_blocks(blocks, x, through=TupleSums(space))
        parts = [
            tuple_aggregate(x, space, scope, include_self=self.lean and i == 0)
            for i, scope in enumerate(self.scopes)
        ]
        if not self.lean:
            sums = [one for part in parts for one in part.unbind(1)]
            parts = [mlp(sums[i] + (1 + self.eps[i]) * x) for i, mlp in enumerate(self.each)]
        return of_parts(self.mlp, parts)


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
        if not (space.is_dense and (blocks := blocks_of(self.mlp))):
            sums = [tuple_aggregate(one, space)[:, j] for j, one in enumerate(messages)]
            return self.mlp(torch.cat([x, *sums], 1))
        # The first linear map commutes with the sums, and after it one pass adds them all.
        weights = self.mlp.get_parameter("0.weight").split(x.size(1), 1)
        mapped = torch.stack(list(map(linear, [x, *messages], weights)), 1)
        return run_blocks([(None, blocks[0][1]), *blocks[1:]], spread_locally(mapped, space))


class PPGNBlock(nn.Module):
    """X' = Linear[X ‖ tuple_matmul(MLP₁ X, MLP₂ X)], normalised and rectified.

    With `skip`, X is added to that, and MLP₂ reads the transpose too (Puny et al., 2023).
    """

    def __init__(self, width: int, skip: bool = False) -> None:
        super().__init__()
        self.skip = skip
        self.left, self.right = MLP(width, width, width), MLP((1 + skip) * width, width, width)
        self.from_own, self.from_product = (Linear(width, width, bias=False) for _ in range(2))
        self.from_product.weight.data *= 4  # makes up for what the two MLPs lose at the start
        self.norm = BatchNorm(width, relu=True)

    def forward(self, x: Tensor, space: TupleSpace) -> Tensor:
        right = of_parts(self.right, [x, space.transpose(x)]) if self.skip else self.right(x)
        product = tuple_matmul(self.left(x), right, space)
        parts = (self.from_own, x), (self.from_product, product)
        return normalise_sum(self.norm, *parts, x if self.skip else None)
