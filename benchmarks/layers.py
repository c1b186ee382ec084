"""Whole layers on PyG's weights, and a PyG model after `accelerate`: forward plus backward."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric as pyg
from torch import Tensor, nn

import gnnops
from benchmarks import gpu_peers, graphs
from benchmarks.harness import Case, Contest, Run, Settings, check_agreement, compiled
from benchmarks.peers import csr

HEADS = 4
KINDS = {"molecules": 128, "proteins": 64, "power-law": 1}  # with the graphs in a batch
LAYERS = {
    "GATConv": "attention",
    "GATv2Conv": "attention",
    "TransformerConv": "attention",
    "GCNConv": "convolution",
    "SAGEConv": "convolution",
    "ResGatedGraphConv": "convolution",
    "PNAConv": "convolution",
}


def cases(settings: Settings) -> Iterator[Case]:
    for width in settings.widths:
        for kind in [*KINDS, *graphs.large_kinds(settings)]:
            for name, group in LAYERS.items():
                build = partial(layer_contest, settings, name, kind, width)
                yield Case(f"{group} layers", f"{name} {kind} {width}", build)
            build = partial(model_contest, settings, kind, width)
            yield Case("accelerate", f"accelerated GAT {kind} {width}", build)


def graph_of(kind: str, settings: Settings) -> gnnops.Graph:
    if kind == "power-law":  # a million edges, as PyG's PNA holds tens of vectors for each
        return graphs.power_law(75_000, 1_000_000).to(settings.device)
    return graphs.graph(kind, settings, KINDS.get(kind, 1))


def stepper(x: Tensor, upstream: Tensor) -> Callable[..., Run]:
    """Makes runs that return a module's output, and the gradients of x and of its parameters."""

    def step(module: nn.Module, edges: Any, call: Callable[..., Tensor] | None = None) -> Run:
        named = sorted(module.named_parameters())
        inputs = [x, *(parameter for _, parameter in named)]
        # A bias inside a softmax has a gradient of 0, on which nobody's rounding agrees.
        shown = [True, *(name != "lin_key.bias" for name, _ in named)]

        def run() -> Any:
            out = (module if call is None else call)(x, edges)
            grads = torch.autograd.grad(out, inputs, upstream)
            return out, [grad for grad, show in zip(grads, shown, strict=True) if show]

        return run

    return step


def layer_contest(settings: Settings, name: str, kind: str, width: int) -> Contest:
    graph = graph_of(kind, settings)
    edges, nodes = graph.edge_index, graph.num_nodes
    arguments: tuple[Any, ...] = (width, width)
    if LAYERS[name] == "attention":
        arguments = (width, width // HEADS, HEADS) if width % HEADS == 0 else (width, width, 1)
    elif name == "PNAConv":
        scalers = ["identity", "amplification", "attenuation"]
        arguments += ["mean", "min", "max", "std"], scalers, graph.in_degree().bincount()
    ours = getattr(gnnops.nn, name)(*arguments).to(settings.device, settings.dtype)

    def twin(**options: Any) -> nn.Module:
        layer = getattr(pyg.nn, name)(*arguments, **options).to(settings.device, settings.dtype)
        layer.load_state_dict(ours.state_dict())
        return layer

    step = stepper(settings.randn(nodes, width), settings.randn(nodes, width, grad=False))
    theirs = twin()
    # PyG's best form is spared the work on self loops, which it can do once for a graph.
    best, best_edges = theirs, edges
    if name == "GCNConv":
        best = twin(cached=True)
        step(best, edges)()
    elif name in ("GATConv", "GATv2Conv"):
        best = twin(add_self_loops=False)
        best_edges = pyg.utils.add_remaining_self_loops(edges, num_nodes=nodes)[0]
    peers = {"PyG": step(theirs, edges), "PyG compiled": step(best, best_edges, compiled(best))}
    if best is not theirs:
        peers["PyG cached"] = step(best, best_edges)
    if name in ("GCNConv", "SAGEConv") and settings.dtype.itemsize > 2:
        if name == "GCNConv":
            sparse, matrix = twin(normalize=False), csr(*best._cached_edge_index, (nodes, nodes))
        else:  # with int32 indices, torch's sparse mean has a wrong gradient on large graphs
            ones = torch.ones_like(edges[0], dtype=settings.dtype)
            sparse, matrix = theirs, pyg.utils.to_torch_csr_tensor(edges.flip(0), ones, nodes)
        peers["PyG sparse"] = step(sparse, matrix)
    if LAYERS[name] == "attention":
        for library, call in gpu_peers.attention(best, best_edges, nodes).items():
            peers[library] = step(best, None, lambda x, _, call=call: call(x))
    return Contest(step(ours, graph), peers, unplanned=step(ours, edges))


def model_contest(settings: Settings, kind: str, width: int) -> Contest:
    graph = graph_of(kind, settings)
    edges, nodes = graph.edge_index, graph.num_nodes
    heads = HEADS if width % HEADS == 0 else 1
    theirs = pyg.nn.GAT(width, width, 3, heads=heads).to(settings.device, settings.dtype)
    ours = gnnops.accelerate(copy.deepcopy(theirs), verbose=False)
    step = stepper(settings.randn(nodes, width), settings.randn(nodes, width, grad=False))

    def check() -> None:
        """In float64, as rounding flips a few ReLUs, and some gradients nearly cancel."""
        exact = stepper(*(settings.randn(nodes, width).double() for _ in range(2)))
        found = (exact(copy.deepcopy(model).double(), edges)() for model in (theirs, ours))
        check_agreement("PyG", *found)

    return Contest(step(ours, edges), {"PyG": step(theirs, edges)}, check=check)
