"""Hop-limited sums and products, and steps of the pair networks.

The peer works as PygHO does, in plain PyTorch: it gathers by index lists, combines and scatters.
Its lists are made before the timing. Our steps make their plans within it.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

import gnnops
from benchmarks import graphs
from benchmarks.harness import Case, Contest, Settings, check_agreement, forward_backward
from benchmarks.training import plain, trainer
from gnnops import TupleSpace
from gnnops.plans import pair_terms

KINDS = ["zinc", "proteins"]
MODELS = ["ngnn", "drfwl", "i2-gnn", "sswl+"]
Lists = list[Tensor]


def cases(settings: Settings) -> Iterator[Case]:
    for op, kind, width in product(("sums", "messages", "product"), KINDS, settings.widths):
        build = partial(op_contest, settings, op, kind, width)
        yield Case(f"hop-limited {op}", f"hops {op} {kind} {width}", build)
    for name, kind in product(MODELS, KINDS):
        if (name, kind) != ("sswl+", "proteins"):
            yield Case(f"{name} step", f"{name} step {kind}", partial(step, settings, name, kind))


def scattered(values: Tensor, index: Tensor, rows: int) -> Tensor:
    return values.new_zeros(rows, values.size(1)).index_add_(0, index, values)


def passed(x: Tensor, edges: Tensor | None, lists: Lists) -> Tensor:
    t, i, e = lists
    messages = x.index_select(0, i)
    if edges is not None:
        messages = messages.add_(edges if edges.dim() == 1 else edges.index_select(0, e)).relu_()
    return scattered(messages, t, len(x))


def multiplied(a: Tensor, b: Tensor, lists: Lists) -> Tensor:
    t, i, j = lists
    return scattered(a.index_select(0, i) * b.index_select(0, j), t, len(a))


def neighbour_lists(space: TupleSpace, position: int) -> Lists:
    return [one.to(space.graph.device).long() for one in space.listed().neighbours(position)]


def product_lists(space: TupleSpace) -> Lists:
    triples = space.listed().products()
    return [triples.t.long(), triples.i.long(), triples.j.long()]


def op_contest(settings: Settings, op: str, kind: str, width: int) -> Contest:
    graph = graphs.graph(kind, settings, 128 if kind == "zinc" else 4)
    space = TupleSpace(graph, 2, hops=3)
    x, y = (settings.randn(space.num_tuples, width) for _ in range(2))
    if op == "product":
        lists, inputs = product_lists(space), [x, y]
        ours, peer = partial(gnnops.tuple_matmul, x, y, space), partial(multiplied, x, y, lists)
        upstream: Any = torch.randn_like(x)
        return Contest(
            forward_backward(ours, inputs, upstream),
            {"index lists": forward_backward(peer, inputs, upstream)},
            bytes=6 * x.nbytes,
        )
    edges = settings.randn(graph.num_edges, width) if op == "messages" else None
    both, inputs = [neighbour_lists(space, j) for j in (0, 1)], [x] if edges is None else [x, edges]
    how = {} if edges is None else {"edge_attr": edges, "activation": "relu"}
    upstream = settings.randn(len(x), 2, width, grad=False)
    ours = forward_backward(lambda: gnnops.tuple_aggregate(x, space, **how), inputs, upstream)
    apart = [one.contiguous() for one in upstream.unbind(1)]  # so that the peer joins nothing
    peer = forward_backward(lambda: [passed(x, edges, lists) for lists in both], inputs, apart)

    def check() -> None:
        (sums, grads), expected = peer(), ours()
        check_agreement("index lists", (torch.stack(sums, 1), grads), expected)

    return Contest(ours, {"index lists": peer}, bytes=6 * x.nbytes, check=check)


class OnIndexLists(nn.Module):
    """The same function as a `PairGNN` with the terms within, across, diagonal and product."""

    def __init__(self, model: Any, batch: Any) -> None:
        super().__init__()
        self.model, space = plain(model), batch.tuples
        self.terms, listed = model.layers[0].terms, space.listed()
        self.columns, self.owner = list(space.nodes().T.contiguous()), batch.graph.batch
        self.codes = [codes.long() for codes in pair_terms.distance_codes(listed)]
        self.lists = {
            term: neighbour_lists(space, pair_terms.LOCAL[term] % space.k)
            for term in self.terms.local
        }
        self.products = product_lists(space) if self.terms.product else []
        self.bonds = space.rows_of(*batch.graph.edge_index)
        self.diagonal = pair_terms.diagonal_rows(listed)
        self.pooling = [(plan.out_targets.long(), plan.num_targets) for plan in batch.tuple_pooling]

    def forward(self, batch: Any) -> Tensor:
        model, encoder = self.model, self.model.pair_encoder
        nodes, edges = model.encode_nodes(batch), model.encode_edges(batch)
        tables = [*encoder.from_nodes(nodes).chunk(encoder.k, 1)]
        tables += encoder.distances.split(pair_terms.DISTANCE_CODES)
        x, *others = map(torch.index_select, tables, [0] * len(tables), self.columns + self.codes)
        for other in others:
            x = x.add_(other)
        if edges and encoder.k == 2:
            x = x.index_add_(0, self.bonds, edges[0])
        for layer in model.layers:
            parts = []
            for term, lists in self.lists.items():
                own = layer.from_edges[term]
                parts.append(passed(x, own(edges[0], len(edges[0])) if edges else own.bias, lists))
            parts = [parts[0].add_(x), *parts[1:]] if parts else [x]
            for mlp in layer.from_nodes:
                at_nodes = mlp(x.index_select(0, self.diagonal))
                parts[0] = parts[0].add_(at_nodes.index_select(0, self.columns[1]))
            if self.products:
                parts.append(multiplied(layer.left(x), layer.right(x), self.products))
            x = x + layer.mlp(torch.cat(parts, 1) if len(parts) > 1 else parts[0])
        x = scattered(x, *self.pooling[0])
        for mlp in model.after_sums:
            x = torch.cat([nodes, scattered(mlp(x), *self.pooling[1])], 1)
        return model.head(scattered(model.to_nodes(x), self.owner, batch.num_graphs))


def step(settings: Settings, name: str, kind: str) -> Contest:
    count, device = 128 if kind == "zinc" else 4, settings.device
    data = graphs.sample(kind, settings, count)
    data = data.with_field("y", torch.arange(count) % 2, "graph")
    data = data.with_schema(classes=(0, 1), outputs=2)
    model = gnnops.models.create(name, data, hidden=64, layers=4).to(device)
    loader = gnnops.data.Loader(model.prepare(data), count)
    (batch,) = (batch.to(device) for batch in loader)
    twin, train = OnIndexLists(model, batch), partial(trainer, dtype=settings.dtype)
    return Contest(
        train(model, lambda: (batch.to(device) for batch in loader)),
        {"index lists": train(twin, lambda: [batch])},
        check=lambda: check_agreement("index lists", twin(batch), model(batch)),
    )
