"""Tuple sums, the tuple product, and training steps of δ-2-LGNN and PPGN."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import product

import networkx as nx
import torch
from torch import Tensor

import gnnops
from benchmarks import graphs, peers
from benchmarks.harness import Case, Contest, Settings, check_agreement, forward_backward
from benchmarks.training import patched, plain, product_flops, trainer
from gnnops import TupleSpace

KINDS = ["molecules", "social", "one-large"]
MOST_MESSAGES = 4e8  # beyond this many floats, the explicit tuple graph is left out


def cases(settings: Settings) -> Iterator[Case]:
    for scope, k, kind, width in product(("local", "nonlocal"), (2, 3), KINDS, settings.widths):
        if (k, kind) != (3, "one-large"):
            build = partial(sums, settings, scope, k, kind, width)
            yield Case(f"{scope} tuple sums", f"tuples {scope} k={k} {kind} {width}", build)
    for kind, width in product([*KINDS, "one-size"], settings.widths):
        group = "tuple_matmul, " + ("one size" if kind.startswith("one") else "ragged")
        yield Case(group, f"tuple_matmul {kind} {width}", partial(products, settings, kind, width))
    for name, kind in product(("delta-2-lgnn", "ppgn"), KINDS):
        yield Case(f"{name} step", f"{name} step {kind}", partial(step, settings, name, kind))


def data_of(kind: str, settings: Settings, count: int) -> gnnops.data.Dataset:
    if not kind.startswith("one"):
        return graphs.sample(kind, settings, count)
    nodes, count = (300, 1) if kind == "one-large" else (30, count)
    found = [nx.random_geometric_graph(nodes, (1.8 / nodes) ** 0.5, seed=i) for i in range(count)]
    data = gnnops.data.load(found)
    return data.with_field("y", torch.zeros(count, dtype=torch.long), "graph")


class Padding:
    """Between ragged rows and a [B, n, ..., n, C] tensor, n being the largest graph's size."""

    def __init__(self, space: TupleSpace) -> None:
        graph, nodes = space.graph, space.nodes()
        self.shape = graph.num_graphs, *[int(graph.ptr.diff().max())] * space.k
        self.rows = owner = graph.batch[nodes[:, 0]]
        for column in (nodes - graph.ptr[owner, None]).T:
            self.rows = self.rows * self.shape[1] + column

    def pad(self, x: Tensor) -> Tensor:
        flat = x.new_zeros(torch.Size(self.shape).numel(), x.size(1))
        return flat.index_copy_(0, self.rows, x).view(*self.shape, -1)

    def unpad(self, x: Tensor) -> Tensor:
        return x.reshape(-1, x.size(-1)).index_select(0, self.rows)


def neighbour_matrices(graph: gnnops.Graph, scope: str, like: Tensor) -> Tensor:
    """[B, n, n]: 1 where column w counts for row v."""
    pairs = TupleSpace(graph, 2)
    near = pairs.lift_edges(like.new_ones(graph.num_edges, 1), (1, 0))
    return Padding(pairs).pad(near if scope == "local" else 1 - near)[..., 0]


def tuple_graph(space: TupleSpace, matrices: Tensor, own: bool = False) -> Tensor:
    """One explicit edge_index from tuples to the slots of all positions, sorted by slot."""
    graph, nodes, k = space.graph, space.nodes(), space.k
    owner = graph.batch[nodes[:, 0]]
    local, size = nodes - graph.ptr[owner, None], graph.ptr.diff()[owner]
    row, j, w = matrices.bool()[owner[:, None], local].nonzero().T
    source = row + (w - local[row, j]) * size[row] ** (k - 1 - j)
    index = torch.stack([source, row * (k + own) + own + j])
    if own:
        rows = torch.arange(len(nodes), device=graph.device)
        index = torch.cat([index, torch.stack([rows, rows * (k + 1)])], 1)
    return index[:, index[1].argsort(stable=True)] if own else index


def sums(settings: Settings, scope: str, k: int, kind: str, width: int) -> Contest:
    graph = data_of(kind, settings, 32 if k == 2 else 4).whole.graph.to(settings.device)
    space = TupleSpace(graph, k)
    rows, padding = space.num_tuples, Padding(space)
    x, upstream = settings.randn(rows, width), settings.randn(rows, k, width, grad=False)
    matrices = neighbour_matrices(graph, scope, x)
    run = partial(forward_backward, inputs=[x], upstream=upstream)
    others = {}

    edges = k * float((matrices.sum((1, 2)).double() * graph.ptr.diff() ** (k - 1)).sum())
    if edges * width <= MOST_MESSAGES:
        index, layer = tuple_graph(space, matrices), peers.Propagate("sum")
        others["PyG"] = run(lambda: layer(x, index, size=(rows, rows * k)).view_as(upstream))
        values = x.new_ones(index.size(1))
        for name, multiply in peers.sparse_products(index, values, (rows * k, rows)).items():
            others[name] = run(lambda multiply=multiply: multiply(x).view_as(upstream))

    padded, axes = padding.pad(x.detach()).requires_grad_(), "ijk"[:k]
    formulas = [f"b{a}w,b{axes.replace(a, 'w')}c->b{axes}c" for a in axes]
    einsum = forward_backward(
        lambda: [torch.einsum(formula, matrices, padded) for formula in formulas],
        [padded],
        [padding.pad(part) for part in upstream.unbind(1)],
    )
    ours = run(lambda: gnnops.tuple_aggregate(x, space, scope))

    def check() -> None:
        expected, (parts, (grad,)) = ours(), einsum()
        found = torch.stack(list(map(padding.unpad, parts)), 1), padding.unpad(grad)
        check_agreement("padded einsum", found, expected)
        for name, other in others.items():
            check_agreement(name, other(), expected)

    return Contest(
        ours,
        others | {"padded einsum": einsum},
        unplanned=run(lambda: gnnops.tuple_aggregate(x, TupleSpace(graph, k), scope)),
        bytes=2 * (x.nbytes + upstream.nbytes),
        check=check,
    )


def products(settings: Settings, kind: str, width: int) -> Contest:
    space = TupleSpace(data_of(kind, settings, 32).whole.graph.to(settings.device), 2)
    padding, ragged = Padding(space), [settings.randn(space.num_tuples, width) for _ in range(3)]
    last = [padding.pad(tensor.detach()).requires_grad_() for tensor in ragged]
    first = [tensor.detach().movedim(3, 1).contiguous().requires_grad_() for tensor in last]
    ours = forward_backward(lambda: gnnops.tuple_matmul(*ragged[:2], space), ragged[:2], ragged[2])
    einsum = forward_backward(lambda: torch.einsum("bilc,bljc->bijc", *last[:2]), last[:2], last[2])
    bmm = forward_backward(lambda: first[0] @ first[1], first[:2], first[2])

    def check() -> None:
        for name, (out, grads), axis in (("einsum", einsum(), 3), ("bmm", bmm(), 1)):
            check_agreement(
                name, [padding.unpad(t.movedim(axis, 3)) for t in (out, *grads)], ours()
            )

    flops = 6 * width * int((space.graph.ptr.diff() ** 3).sum())
    contenders = {"padded einsum": einsum, "bmm, channels first": bmm}
    return Contest(ours, contenders, bytes=9 * ragged[0].nbytes, flops=flops, check=check)


def step(settings: Settings, name: str, kind: str) -> Contest:
    """The peer is the same model with our op and dense layers replaced. It pads the product only,
    and its structure is built beforehand."""
    data = data_of(kind, settings, 32)
    model = gnnops.models.create(name, data, hidden=64, layers=4).to(settings.device)
    batch = model.prepare_batch(data.whole.to(settings.device))
    space, layer = batch.tuples, peers.Propagate("sum")
    rows, padding = space.num_tuples, Padding(space)
    index = tuple_graph(
        space, neighbour_matrices(batch.graph, "local", model.node_encoder.bias.data), True
    )

    def on_tuple_graph(x: Tensor, *_: object, **__: object) -> Tensor:
        return layer(x, index, size=(rows, 3 * rows)).view(rows, 3, -1)

    def padded_product(a: Tensor, b: Tensor, _: object) -> Tensor:
        return padding.unpad(torch.einsum("bilc,bljc->bijc", padding.pad(a), padding.pad(b)))

    paths = "gnnops.nn.tuples.tuple_aggregate", "gnnops.nn.tuples.tuple_matmul"
    theirs = dict(zip(paths, (on_tuple_graph, padded_product), strict=True))
    train = partial(trainer, dtype=settings.dtype)
    twin = plain(model)

    def exactly(network: torch.nn.Module) -> Tensor:
        """In float64, since normalising nearly constant channels magnifies rounding."""
        with torch.no_grad():
            return copy.deepcopy(network).double()(batch)

    return Contest(
        train(model, lambda: [batch]),
        {"padded" if name == "ppgn" else "PyG": patched(train(twin, lambda: [batch]), theirs)},
        flops=product_flops(model, batch),
        check=lambda: check_agreement(
            name, patched(partial(exactly, twin), theirs)(), exactly(model)
        ),
    )
