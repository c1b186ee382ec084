"""Networks on ordered k-tuples."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._backends import native
from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least
from gnnops.models.structure import Cost, Structure
from gnnops.nn import BatchNorm, Linear, PPGNBlock, TupleConv, TupleEncoder
from gnnops.nn.checkpoint import checkpointed
from gnnops.nn.dense import Dense
from gnnops.nn.first_round import first_round
from gnnops.nn.tuples import CountingTupleConv
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.balls import count_tuples
from gnnops.plans.simple import require_simple, undirected_simple
from gnnops.structure.labels import label_digests
from gnnops.wl.labelled import Labelled
from gnnops.wl.methods import on_tuples


def _tuples(batch: Batch, k: int, hops: int | None, plans: Sequence[str]) -> TupleSpace:
    space = TupleSpace(batch.graph, k, hops)
    return space if space.is_dense else space.planned(*plans)


def _rows(batch: Batch, k: int, hops: int | None, root: str, row_bytes: int, lines: bool) -> Tensor:
    if hops is None and root == "node":
        return batch.ptr.diff().double() ** k
    return count_tuples(
        batch.graph, k, hops or batch.graph.num_nodes, root, row_bytes, lines=lines
    )[0]


def tuple_cost(
    k: int,
    hops: int | None,
    root: str,
    hidden: int,
    kept: int,
    layers: int,
    checkpoint: bool,
    ops: Sequence[str],
) -> Cost:
    """For layers that each keep `kept` hidden vectors of a tuple until backward."""
    vectors = 2 * kept + (layers if checkpoint else (layers - 1) * kept)
    lines = not {"product", "nonlocal"}.isdisjoint(ops)
    rows = partial(_rows, k=k, hops=hops, root=root, row_bytes=4 * hidden * vectors, lines=lines)
    advice = "use a hop limit (hops=2), a lower order, fewer hidden channels, or checkpoint=True"
    return Cost(rows, vectors, f"{k}-tuples", advice)


def _require_undirected(batch: Batch) -> None:
    undirected_simple(batch.graph)


def _require_simple(batch: Batch) -> None:
    require_simple(batch.graph)


class _TupleNetwork(Stack):
    """Embedded atomic types, a stack of layers, and a readout that keeps the diagonal apart.

    Args:
        k: the number of nodes in a tuple.
        hops: keeps the tuples whose nodes are within this many hops of the first. By default all
            are kept.
    """

    k = 2
    check = staticmethod(_require_undirected)

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        hops: int | None = None,
        checkpoint: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(1, hops=hops)
        self.checkpoint, self.hops, k = checkpoint, hops, self.k
        cost = tuple_cost(
            k, hops, "node", hidden, self.kept_vectors(), layers, checkpoint, self.plans()
        )
        build = partial(_tuples, k=k, hops=hops, plans=self.plans())
        self.structure = [Structure("tuples", build, cost=cost, check=self.check)]
        self.edge_encoder = self.edge_embedding(edge_features)
        self.tuple_encoder = TupleEncoder(k, hidden)
        self.layers = nn.ModuleList(self.new_layer() for _ in range(layers))
        # Affine, so that the model sees no more than the histogram of the tuples' colours.
        self.to_nodes = Dense(
            BatchNorm(2 * hidden), Linear(2 * hidden, hidden, bias=False), BatchNorm(hidden)
        )

    @abstractmethod
    def new_layer(self) -> nn.Module: ...

    @abstractmethod
    def kept_vectors(self) -> int:
        """How many hidden vectors a layer keeps for each tuple until backward."""

    @abstractmethod
    def plans(self) -> list[str]:
        """What its layers need `TupleSpace.planned` to make."""

    def further_inputs(self, batch: Batch, depth: int) -> list[Tensor]:
        return []

    def pool_state(self, batch: Batch, x: Tensor) -> Tensor:
        return super().pool_state(batch, batch.tuples.pool(x, 0))

    def embed_nodes(self, batch: Batch) -> Tensor:
        space, between = batch.tuples, self.between_layers(batch)
        (edges,) = self.encode_edges(batch)
        nodes, layers = self.encode_nodes(batch), list(enumerate(self.layers))
        x = (
            None
            if self.checkpoint
            else first_round(self.tuple_encoder, self.layers[0], nodes, edges, space)
        )
        if x is None:
            x = self.tuple_encoder(nodes, edges, space)
        else:
            between(nodes)  # the first layer's input, which it leaves alone
            layers = layers[1:]
        for depth, layer in layers:
            inputs = between(x), space, *self.further_inputs(batch, depth)
            x = checkpointed(layer, *inputs) if self.checkpoint else layer(*inputs)
        return self.to_nodes(torch.cat([space.diagonal(x), space.pool(x, 0)], 1))


class TupleGNN(_TupleNetwork):
    """δ-k-LGNN, δ-k-GNN or k-WL-GNN (Morris et al., 2020).

    Args:
        scopes: the sums of each `TupleConv`, among local, nonlocal and all.
        update: lean, one MLP over a tuple's state and all its sums; or published, which has an
            MLP for each sum first.
    """

    def __init__(
        self,
        schema: Schema,
        *arguments: Any,
        k: int = 2,
        scopes: Sequence[str] = ("local",),
        update: str = "lean",
        **shared: Any,
    ) -> None:
        self.k, self.scopes, self.update = k, scopes, update
        super().__init__(schema, *arguments, **shared)

    def new_layer(self) -> nn.Module:
        return TupleConv(self.k, self.hidden, self.scopes, self.update)

    def kept_vectors(self) -> int:
        return 5 + self.k * len(self.scopes) * (1 if self.update == "lean" else 6)

    def plans(self) -> list[str]:
        first, *others = self.scopes
        return [f"{first} with self" if self.update == "lean" else first, *others]


def _line_counts(
    batch: Batch, schema: Schema, k: int, hops: int | None, rounds: int
) -> tuple[Tensor, ...]:
    digests = label_digests(batch, schema)
    labels = (native.Mode(True).by_columns([one.cpu().numpy()]) for one in digests)
    graphs = Labelled(batch.graph.to("cpu"), *labels)
    method = on_tuples("delta-lwl+", k, hops, graphs, native.Mode(True))
    counts = []
    for depth in range(rounds):
        if depth:
            method.advance()
        counts.append(torch.from_numpy(method.line_counts()))
    return tuple(one.to(batch.graph.device) for one in counts)


class CountingTupleGNN(_TupleNetwork):
    """δ-k-LGNN⁺ (Morris et al., 2020): messages also carry the exact counts of δ-k-LWL⁺."""

    check = staticmethod(_require_simple)

    def __init__(self, schema: Schema, *arguments: Any, k: int = 2, **shared: Any) -> None:
        self.k = k
        super().__init__(schema, *arguments, **shared)
        counts = partial(_line_counts, schema=schema, k=k, hops=self.hops, rounds=len(self.layers))
        self.structure = [*self.structure, Structure("line_counts", counts)]

    def new_layer(self) -> nn.Module:
        return CountingTupleConv(self.k, self.hidden)

    def kept_vectors(self) -> int:
        return 5 + self.k * (self.k + 2)

    def plans(self) -> list[str]:
        return ["local"]

    def further_inputs(self, batch: Batch, depth: int) -> list[Tensor]:
        return [batch.line_counts[depth]]


class PPGN(_TupleNetwork):
    """The provably powerful graph network (Maron et al., 2019), as strong as 2-FWL.

    Args:
        skip: each block has a skip path, and also reads the transposed pairs.
    """

    def __init__(self, schema: Schema, *arguments: Any, skip: bool = True, **shared: Any) -> None:
        self.skip = skip
        super().__init__(schema, *arguments, **shared)

    def new_layer(self) -> nn.Module:
        return PPGNBlock(self.hidden, self.skip)

    def kept_vectors(self) -> int:
        return 11 + self.skip

    def plans(self) -> list[str]:
        return ["product"] + ["transpose"] * self.skip
