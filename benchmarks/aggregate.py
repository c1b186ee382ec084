"""`aggregate`, forward plus backward."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

import gnnops
from benchmarks import gpu_peers, graphs, peers
from benchmarks.harness import Case, Contest, Settings, compiled, forward_backward

GROUPS = {
    "sum": "sum, mean, weighted sum",
    "mean": "sum, mean, weighted sum",
    "weighted": "sum, mean, weighted sum",
    "max": "max, min",
    "min": "max, min",
    "gine": "GINE's message",
    "learned": "sum with a gradient for the weights",
}


def cases(settings: Settings) -> Iterator[Case]:
    kinds = graphs.KINDS + graphs.large_kinds(settings)
    for op, kind, width in product(GROUPS, kinds, settings.widths):
        yield Case(GROUPS[op], f"{op} {kind} {width}", partial(contest, settings, op, kind, width))


def contest(settings: Settings, op: str, kind: str, width: int) -> Contest:
    graph = graphs.graph(kind, settings)
    nodes, edges, index = graph.num_nodes, graph.num_edges, graph.edge_index
    source, target = index
    reduce = op if op in ("mean", "max", "min") else "sum"
    x, upstream = settings.randn(nodes, width), settings.randn(nodes, width, grad=False)
    weight = settings.randn(edges, grad=op == "learned") if op in ("weighted", "learned") else None
    attr = settings.randn(edges, width) if op == "gine" else None
    inputs = [tensor for tensor in (x, weight, attr) if tensor is not None and tensor.requires_grad]
    activation = "relu" if op == "gine" else None

    def ours(graph: gnnops.Graph | Tensor) -> Tensor:
        return gnnops.aggregate(
            x, graph, reduce, edge_weight=weight, edge_attr=attr, activation=activation
        )

    layer = peers.Propagate(reduce)
    functions = {
        "PyG": partial(layer, x, index, weight, attr),
        "PyG compiled": partial(compiled(layer), x, index, weight, attr),
    }

    # Peers that need sorted edges sort what is fixed beforehand. What has a gradient arrives in
    # the caller's order, as it does for everyone.
    order, offsets = graph.plan.in_edges.long(), graph.plan.in_offsets.long()
    neighbours = source[order]
    fixed = weight[order] if op == "weighted" else None

    def sorted_weight() -> Tensor | None:
        return weight.index_select(0, order) if op == "learned" else fixed

    ones = torch.ones_like(target, dtype=x.dtype)
    if op in ("sum", "mean", "weighted"):
        values = {"sum": ones, "mean": ones / graph.in_degree()[target], "weighted": weight}[op]
        for name, multiply in peers.sparse_products(index, values, (nodes, nodes)).items():
            functions[name] = partial(multiply, x)
    elif op in ("max", "min") and x.is_cpu:
        matrix = peers.csr(index, ones, (nodes, nodes))
        functions["CSR reduce"] = lambda: torch.sparse.mm(matrix, x, f"a{op}")
    elif op == "learned" and (x.is_cuda or x.element_size() > 2):
        functions["CSR"] = partial(peers.learned_product(graph), x, weight)

    if op == reduce:
        for name, library in gpu_peers.reductions(index, nodes, reduce).items():
            functions[name] = partial(library, x)

    if peers.torch_scatter:

        def segment() -> Tensor:
            sorted_attr = None if attr is None else attr.index_select(0, order)
            messages = peers.message(x.index_select(0, neighbours), sorted_weight(), sorted_attr)
            return peers.torch_scatter.segment_csr(messages, offsets, reduce=reduce)

        functions["segment_csr"] = segment
        functions["torch-scatter"] = lambda: peers.torch_scatter.scatter(
            peers.message(x.index_select(0, source), weight, attr), target, 0, None, nodes, reduce
        )

    run = partial(forward_backward, inputs=inputs, upstream=upstream)
    once = 4 * x.nbytes + 8 * edges + (0 if attr is None else 3 * attr.nbytes)
    return Contest(
        run(partial(ours, graph)),
        {name: run(function) for name, function in functions.items()},
        unplanned=run(partial(ours, index)),
        bytes=once,
        gathered=once + 2 * (edges - nodes) * x[0].nbytes,
    )
