"""Networks on ordered k-tuples."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._backends import native
from gnnops.data import Batch, Dataset, Schema
from gnnops.models.base import Network
from gnnops.nn import BatchNorm, Linear, PPGNBlock, TupleConv, TupleEncoder
from gnnops.nn.checkpoint import checkpointed
from gnnops.nn.tuples import CountingTupleConv
from gnnops.ops.scatter import pool
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.graph import Graph
from gnnops.plans.simple import require_simple, undirected_simple
from gnnops.structure.labels import label_digests
from gnnops.wl.labelled import Labelled
from gnnops.wl.methods import Tuples


def _add_tuples(k: int, batch: Batch) -> None:
    batch.tuples = TupleSpace(batch.graph, k)


class _TupleNetwork(Network):
    """Embedded atomic types, a stack of layers, and a readout that keeps the diagonal apart.

    `states` is how many hidden vectors a layer keeps for each tuple until backward.
    """

    check_graph: Callable[[Graph], object] = staticmethod(undirected_simple)

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        layers: int,
        dropout: float,
        k: int,
        layer: Callable[[], nn.Module],
        states: int,
        checkpoint: bool,
    ) -> None:
        super().__init__(schema, hidden, layers, dropout)
        self.k, self.checkpoint = k, checkpoint
        self.states = 2 * states + (layers if checkpoint else (layers - 1) * states)
        self.edge_encoder = self.edge_embedding()
        self.tuple_encoder = TupleEncoder(k, hidden)
        self.layers = nn.ModuleList(layer() for _ in range(layers))
        # Affine, so that the model sees no more than the histogram of the tuples' colours.
        self.to_nodes = nn.Sequential(
            BatchNorm(2 * hidden), Linear(2 * hidden, hidden, bias=False), BatchNorm(hidden)
        )

    def add_structure(self, data: Dataset) -> Dataset:
        advice = "use a lower order, fewer hidden channels, or checkpoint=True"
        rows = data.sizes().double() ** self.k
        data = self.with_costs(data, rows, self.states, f"{self.k}-tuples", advice)
        self.check_graph(data.whole.graph)
        return data.with_step(partial(_add_tuples, self.k))

    def prepare_batch(self, batch: Batch) -> Batch:
        if hasattr(batch, "tuples") and batch.tuples.k == self.k:
            return batch
        self.check_graph(batch.graph)
        return batch.extended(tuples=TupleSpace(batch.graph, self.k))

    def further_inputs(self, batch: Batch, depth: int) -> list[Tensor]:
        return []

    def pool_state(self, batch: Batch, x: Tensor, *arguments: Any) -> Tensor:
        return pool(batch.tuples.pool(x, 0), batch.graph)

    def embed_nodes(self, batch: Batch) -> Tensor:
        space = batch.tuples
        (edges,) = self.encode_edges(batch)
        x = self.tuple_encoder(self.encode_nodes(batch), edges, space)
        for depth, layer in enumerate(self.layers):
            inputs = x, space, *self.further_inputs(batch, depth)
            x = checkpointed(layer, *inputs) if self.checkpoint else layer(*inputs)
        return self.to_nodes(torch.cat([space.diagonal(x), space.pool(x, 0)], 1))


class TupleGNN(_TupleNetwork):
    """δ-k-LGNN, δ-k-GNN or k-WL-GNN (Morris et al., 2020), by the `scopes` of its `TupleConv`.

    Args:
        update: "lean" or "published".
        checkpoint: recompute each layer in backward, which saves most of the memory.
    """

    def __init__(
        self,
        k: int,
        scopes: Sequence[str],
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        update: str = "lean",
        checkpoint: bool = False,
    ) -> None:
        layer = partial(TupleConv, k, hidden, scopes, update)
        states = 5 + k * len(scopes) * (1 if update == "lean" else 6)
        super().__init__(schema, hidden, layers, dropout, k, layer, states, checkpoint)


def _add_counts(schema: Schema, rounds: int, batch: Batch) -> None:
    graph = batch.graph.to("cpu")
    labels = (
        native.Mode(True).by_columns([one.cpu().numpy()]) for one in label_digests(batch, schema)
    )
    method, counts = (
        Tuples("delta-lwl+", batch.tuples.k, Labelled(graph, *labels), native.Mode(True)),
        [],
    )
    for depth in range(rounds):
        if depth:
            method.advance()
        counts.append(torch.from_numpy(method.tuples.line_counts(method.colours)))
    batch.line_counts = tuple(one.to(batch.graph.device) for one in counts)


class CountingTupleGNN(_TupleNetwork):
    """δ-k-LGNN⁺ (Morris et al., 2020): messages also carry the exact counts of δ-k-LWL⁺."""

    check_graph = staticmethod(require_simple)

    def __init__(
        self,
        k: int,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        checkpoint: bool = False,
    ) -> None:
        layer = partial(CountingTupleConv, k, hidden)
        super().__init__(schema, hidden, layers, dropout, k, layer, 5 + k * (k + 2), checkpoint)

    def add_structure(self, data: Dataset) -> Dataset:
        return (
            super()
            .add_structure(data)
            .with_step(partial(_add_counts, self.schema, len(self.layers)))
        )

    def prepare_batch(self, batch: Batch) -> Batch:
        counts: Sequence[Tensor] = getattr(batch, "line_counts", ())
        batch = super().prepare_batch(batch)
        if len(counts) < len(self.layers) or counts[0].size(1) != self.k:
            require_simple(batch.graph)
            batch = batch.extended()
            _add_counts(self.schema, len(self.layers), batch)
        return batch

    def further_inputs(self, batch: Batch, depth: int) -> list[Tensor]:
        return [batch.line_counts[depth]]


class PPGN(_TupleNetwork):
    """The provably powerful graph network (Maron et al., 2019), as strong as 2-FWL."""

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        checkpoint: bool = False,
    ) -> None:
        layer = partial(PPGNBlock, hidden)
        super().__init__(schema, hidden, layers, dropout, 2, layer, 11, checkpoint)
