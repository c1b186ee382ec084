"""Autobahn's neurons: the occurrences of a template, and the slots that hold their activations."""

import operator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from gnnops._backends import native
from gnnops._movable import Movable
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Graph, Plan, plan_index
from gnnops.plans.group import AutomorphismGroup
from gnnops.plans.template import Template
from gnnops.structure.search import Search


class Shape:
    """A template, its group, and the nodes and ordered edges at which an embedding has slots.

    Those are one of each orbit. An unlabelled path has them all along it instead, so that weights
    can be shared between its positions.
    """

    def __init__(self, template: Any) -> None:
        self.template = Template.of(template)
        self.group = AutomorphismGroup(self.template)
        near = self.template.neighbours
        walk = self._walk()
        self.is_cycle = len(walk) > 2 and walk[0] in near[walk[-1]]
        self.is_path = bool(walk) and not self.is_cycle
        rows = self.group.permutations.tolist()
        self.nodes = walk if self.is_path else [orbit[0] for orbit in self.group.orbits]
        self.arcs = sorted(
            {min((g[a], g[b]) for g in rows) for a, others in enumerate(near) for b in others}
        )
        if self.is_path:
            self.arcs = list(pairwise(walk))
        self.support = None
        if self.is_cycle:  # a step back, staying, and a step on
            turns = (dict(zip(walk, walk[step:] + walk[:step], strict=True)) for step in (-1, 0, 1))
            self.support = [rows.index([turn[v] for v in range(len(walk))]) for turn in turns]

    @property
    def slots(self) -> int:
        """The number of slots of one neuron."""
        return len(self.group) * len(self.nodes)

    def _walk(self) -> list[int]:
        """The nodes in order, if the template is an unlabelled path or cycle."""
        near = self.template.neighbours
        if self.template.labelled or max(map(len, near)) > 2:
            return []
        walk = [min(range(len(near)), key=lambda v: len(near[v]))]
        while onward := [v for v in near[walk[-1]] if v not in walk]:
            walk.append(onward[0])
        return walk if len(walk) == len(near) else []


class Neurons(Movable):
    """The occurrences of a `Shape` in a batch.

    An activation is [S, |G|, len(shape.nodes), C]: slot (s, g, r) sits at node φ_s(g(r)). With
    `arcs=True` there are also activations [S, |G|, len(shape.arcs), C] on ordered edges.

    Narrowing to the nodes or edges and promoting from them passes values between the neurons that
    share them, of one shape or of several.
    """

    def __init__(
        self, shape: Shape, graph: Graph | Search, induced: bool = False, arcs: bool = False
    ) -> None:
        search = graph if isinstance(graph, Search) else Search(graph)
        base, permutations = search.graph, shape.group.permutations
        limit = (2**31 - 2) // (2 * len(shape.group) * max(len(shape.nodes), len(shape.arcs)))
        found = search.find(
            shape.template, induced, min(limit, native.host_memory() // (128 * shape.slots))
        ).nodes

        def at(nodes: list[int]) -> Tensor:
            return found.index_select(1, permutations[:, nodes].flatten())

        def edges_at(pairs: list[tuple[int, int]]) -> Tensor:
            return search.edges_between(
                at([a for a, _ in pairs]), at([b for _, b in pairs])
            ).flatten()

        # Shapes are kept as empty tensors, whose sizes torch.compile can treat as dynamic.
        self._node_slots, self._arc_slots = (
            torch.empty(len(found), len(shape.group), len(places), 0, device=base.device)
            for places in (shape.nodes, shape.arcs)
        )
        self._to_nodes = plan_index(at(shape.nodes).flatten().to(base.device), base.num_nodes)

        bonds = [(r, b) for r in shape.nodes for b in shape.template.neighbours[r]]
        own = torch.tensor([shape.nodes.index(r) for r, _ in bonds], dtype=torch.long)
        slots = torch.arange(len(found) * len(shape.group))[:, None] * len(shape.nodes) + own
        index = torch.stack([edges_at(bonds), slots.flatten()]).to(base.device)
        self._from_bonds = Graph(index, (base.num_edges, len(found) * shape.slots)).plan

        self._to_edges = None
        if arcs and shape.arcs:
            self._to_edges = plan_index(edges_at(shape.arcs).to(base.device), base.num_edges)

    def promote(self, x: Tensor) -> Tensor:
        """[N, C] → [S, |G|, nodes, C]: each slot gets its node's row."""
        return _into_slots(x, self._to_nodes.transposed(), self._node_slots)

    def narrow(self, x: Tensor, reduce: str = "mean") -> Tensor:
        """[S, |G|, nodes, C] → [N, C]: each node's slots, averaged."""
        return reduce_over(x.flatten(0, 2), self._to_nodes, reduce)

    def promote_edges(self, x: Tensor) -> Tensor:
        """[E, C] → [S, |G|, arcs, C]: each slot gets the row of its edge, in its direction."""
        return _into_slots(x, self._edge_plan().transposed(), self._arc_slots)

    def narrow_edges(self, x: Tensor, reduce: str = "mean") -> Tensor:
        """[S, |G|, arcs, C] → [E, C]: each ordered edge's slots, averaged."""
        return reduce_over(x.flatten(0, 2), self._edge_plan(), reduce)

    def from_bonds(self, x: Tensor) -> Tensor:
        """[E, C] → [S, |G|, nodes, C]: the sum over the neuron's edges out of each slot's node."""
        return _into_slots(x, self._from_bonds, self._node_slots)

    def _edge_plan(self) -> Plan:
        if self._to_edges is None:
            raise ValueError(
                "passing through edges needs Neurons(..., arcs=True) and a template with edges"
            )
        return self._to_edges


def _into_slots(x: Tensor, plan: Plan, slots: Tensor) -> Tensor:
    neurons, embeddings, places, _ = slots.shape
    shape = neurons, operator.index(embeddings), operator.index(places), *x.shape[1:]
    return reduce_over(x, plan).view(shape)
