"""One call of every op and layer, on a given batch."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import networkx as nx
import torch
from torch import Tensor

import gnnops
from gnnops import nn
from gnnops.structure import Neurons, Shape, overlap_weights

WIDTH, HEADS, RUNS = 48, 4, 6


class Inputs:
    def __init__(self, graph: gnnops.Graph) -> None:
        self.graph, self.group = graph, gnnops.AutomorphismGroup(nx.cycle_graph(5)).to(graph.device)

    def rows(self, *shape: int) -> Tensor:
        return torch.randn(*shape, WIDTH, device=self.graph.device, requires_grad=True)

    def nodes(self, *shape: int) -> Tensor:
        return self.rows(self.graph.num_nodes, *shape)

    def edges(self) -> Tensor:
        return self.rows(self.graph.num_edges)

    def tuples(self) -> Tensor:
        return self.rows(self.space.num_tuples)

    def heads(self, count: int) -> list[Tensor]:
        return [
            self.nodes().detach().unflatten(1, (HEADS, -1)).requires_grad_() for _ in range(count)
        ]

    def weights(self, count: int) -> list[Tensor]:
        return [self.rows().detach().view(HEADS, -1).requires_grad_() for _ in range(count)]

    def marked(self) -> tuple[Any, ...]:
        x = self.nodes(RUNS)
        return x, self.graph, x[..., 0] > 1

    @cached_property
    def space(self) -> gnnops.TupleSpace:
        return gnnops.TupleSpace(self.graph, 2)

    def autobahn(self) -> tuple[Any, ...]:
        neurons = [Neurons(shape, self.graph) for shape in _SHAPES]
        return self.nodes(), [one.promote(self.nodes()).detach() for one in neurons], neurons


_SHAPES = [Shape("path4"), Shape("cycle6")]
_mlp = partial(nn.MLP, WIDTH, WIDTH, WIDTH)
_square, _heads = (WIDTH, WIDTH), (WIDTH, WIDTH // HEADS, HEADS)
_pna = ["mean", "max", "std"], ["identity", "amplification"], torch.tensor([0, 1, 2])


def _plain(i: Inputs) -> tuple[Any, ...]:
    return i.nodes(), i.graph


def _on_tuples(i: Inputs) -> tuple[Any, ...]:
    return i.tuples(), i.space


Subject = tuple[Callable[..., Any], Callable[[Inputs], tuple[Any, ...]]]
"""An op or layer, and its arguments."""


def ops() -> dict[str, Subject]:
    arguments: dict[str, Callable[[Inputs], tuple[Any, ...]]] = {
        **dict.fromkeys(
            ["aggregate", "pool", "gcn_aggregate", "multi_aggregate", "persistence"], _plain
        ),
        "unpool": lambda i: (i.rows(i.graph.num_graphs), i.graph),
        "scatter": lambda i: (i.edges(), i.graph.edge_index[1], 0, i.graph.num_nodes),
        "edge_dot": lambda i: (i.nodes(), i.nodes(), i.graph),
        "gated_sum": lambda i: (i.nodes(), i.nodes(), i.nodes(), i.graph),
        "dot_attention": lambda i: (*i.heads(3), i.graph),
        "gat_attention": lambda i: (*i.heads(2), *i.weights(2), i.graph),
        "gatv2_attention": lambda i: (*i.heads(2), *i.weights(1), i.graph),
        **dict.fromkeys(["marked_aggregate", "dropped_aggregate"], Inputs.marked),
        "tuple_aggregate": _on_tuples,
        "tuple_matmul": lambda i: (i.tuples(), i.tuples(), i.space),
        "group_conv": lambda i: (i.nodes(10), i.rows(10, WIDTH), i.group),
    }
    reference: dict[str, Subject] = {"torch.relu": (torch.relu, lambda i: (i.nodes(),))}
    return (
        reference
        | {name: (getattr(gnnops, name), given) for name, given in arguments.items()}
        | {
            "consistency_loss": (
                nn.consistency_loss,
                lambda i: ([i.rows(i.graph.num_graphs) for _ in range(3)],),
            )
        }
    )


def layers() -> dict[str, Subject]:
    group = gnnops.AutomorphismGroup(nx.cycle_graph(5))
    subjects: list[Subject] = [
        *(
            (kind(*_square), _plain)
            for kind in (nn.GCNConv, nn.SAGEConv, nn.GraphConv, nn.ResGatedGraphConv)
        ),
        *((kind(*_heads), _plain) for kind in (nn.GATConv, nn.GATv2Conv, nn.TransformerConv)),
        (nn.PNAConv(*_square, *_pna), _plain),
        (nn.GINConv(_mlp()), _plain),
        (nn.GINEConv(_mlp()), lambda i: (*_plain(i), i.edges())),
        (nn.GraphSNNConv(WIDTH), lambda i: (*_plain(i), overlap_weights(i.graph))),
        (nn.SeedPool(WIDTH), _plain),
        (nn.TOGL(WIDTH), _plain),
        (nn.FiltrationReadout(*_square), _plain),
        (nn.MarkedConv(torch.nn.Linear(*_square), WIDTH), Inputs.marked),
        (nn.DropConv(torch.nn.Linear(*_square)), Inputs.marked),
        (nn.TupleEncoder(2, WIDTH), lambda i: (i.nodes(), i.edges(), i.space)),
        (nn.TupleConv(2, WIDTH), _on_tuples),
        (
            nn.CountingTupleConv(2, WIDTH),
            lambda i: (*_on_tuples(i), (i.tuples()[:, :2] > 0).int() + 1),
        ),
        (nn.PPGNBlock(WIDTH), _on_tuples),
        (nn.GroupConv(group, *_square), lambda i: (i.nodes(10),)),
        (nn.PathConv(4, WIDTH), lambda i: (i.nodes(4),)),
        (nn.AutobahnLayer(_SHAPES, WIDTH), Inputs.autobahn),
        *(
            (layer, lambda i: (i.nodes(),))
            for layer in (nn.Linear(*_square), nn.BatchNorm(WIDTH), _mlp())
        ),
        (nn.Encoder(WIDTH, [], WIDTH), lambda i: (i.nodes(), None, i.graph.num_nodes)),
    ]
    return {type(layer).__name__: (layer, given) for layer, given in subjects}
