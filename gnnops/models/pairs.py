"""Subgraph networks: stacks of `PairConv`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least
from gnnops.models.structure import Structure
from gnnops.models.tuples import tuple_cost
from gnnops.nn import MLP, PairConv, PairEncoder
from gnnops.nn.checkpoint import checkpointed
from gnnops.nn.pairs import plan_layer
from gnnops.ops.aggregate import reduce_over
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.graph import Plan, plan_own_index
from gnnops.plans.pair_terms import Terms, plan_start


def _planned(batch: Batch, terms: Terms, hops: int | None, root: str) -> dict[str, Any]:
    """The space with all its plans, and those that pool it step by step to the nodes."""
    space = TupleSpace(batch.graph, 3 if root == "edge" else 2, hops, root)
    listed = space.listed()
    plan_start(listed)
    plan_layer(space, terms)
    steps: list[Plan] = [listed.lines(space.k - 1)]
    if root == "edge":
        roots = listed.pairs.roots[listed.pairs.distances == 1]
        steps.append(plan_own_index(roots, batch.graph.num_nodes))
    return {"tuples": space, "tuple_pooling": tuple(steps)}


class PairGNN(Stack):
    """A network on pairs (u, v), which ends with a sum over v, an MLP, and pooling over u.

    Args:
        terms: what each layer reads; see `PairConv`.
        hops: keeps the nodes v within this many hops of u. By default all are kept.
        root: node; or edge, for tuples (u, j, v) with a neighbour j of u, pooled over v and then j.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        terms: Sequence[str] = ("within",),
        hops: int | None = None,
        root: str = "node",
        checkpoint: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(1, hops=hops)
        self.checkpoint, chosen, k = checkpoint, Terms.of(terms), 3 if root == "edge" else 2
        chosen.require(k)
        kept = 4 + len(chosen.local) + 5 * chosen.product
        cost = tuple_cost(k, hops, root, hidden, kept, layers, checkpoint, chosen.names)
        build = partial(_planned, terms=chosen, hops=hops, root=root)
        self.structure = [Structure("tuples", build, cost=cost)]
        self.edge_encoder = self.new_edge_encoder(edge_features)
        self.pair_encoder = PairEncoder(hidden, root)
        self.reads_edges = self.edge_encoder is not None and bool(chosen.sums)
        self.layers = nn.ModuleList(
            PairConv(hidden, terms, hidden if self.reads_edges else None) for _ in range(layers)
        )
        self.after_sums = nn.ModuleList(MLP(hidden, hidden) for _ in range(k - 2))
        self.to_nodes = MLP(hidden * (k - 1), hidden, hidden)

    def pool_state(self, batch: Batch, x: Tensor) -> Tensor:
        for step in batch.tuple_pooling:
            x = reduce_over(x, step)
        return super().pool_state(batch, x)

    def embed_nodes(self, batch: Batch) -> Tensor:
        space, between = batch.tuples, self.between_layers(batch)
        nodes, edges = self.encode_nodes(batch), self.encode_edges(batch)
        x = self.pair_encoder(nodes, space, *(edges if space.k == 2 else []))
        for layer in self.layers:
            inputs = between(x), space, *(edges if self.reads_edges else [])
            x = checkpointed(layer, *inputs) if self.checkpoint else layer(*inputs)
        x = reduce_over(x, batch.tuple_pooling[0])
        for mlp in self.after_sums:  # a node without edges has no tuples, and only its own vector
            x = torch.cat([nodes, reduce_over(mlp(x), batch.tuple_pooling[1])], 1)
        return self.to_nodes(x)
