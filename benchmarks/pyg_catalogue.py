"""Every message-passing layer of PyG with inputs for it, and what `accelerate` does to each.

`python -m benchmarks.pyg_catalogue` prints the table in docs/pyg.md.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric as pyg
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gnnops

RELATIONS, HEADS, EDGE_DIM = 4, 2, 3
METADATA = ["node"], [("node", "to", "node")]
NAMES = sorted(
    name
    for name, cls in vars(pyg.nn.conv).items()
    if isinstance(cls, type) and issubclass(cls, pyg.nn.MessagePassing)
    if name == cls.__name__ != "MessagePassing" and name in pyg.nn.conv.__all__
)
# These cannot run without a further package, or in float64.
NEEDS = {
    "DynamicEdgeConv": "pyg-lib",
    "FusedGATConv": "dgNN",
    "GravNetConv": "pyg-lib",
    "PANConv": "torch-sparse",
    "SplineConv": "pyg-lib",
}
RUNNABLE = [name for name in NAMES if name not in NEEDS]


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.Tanh(), nn.Linear(outputs, outputs))


# The arguments for a width, where they are not (width, width).
_ARGUMENTS: dict[str, Callable[[int], tuple[Any, ...]]] = {
    **dict.fromkeys(("AGNNConv", "LGConv", "SimpleConv", "WLConvContinuous"), lambda c: ()),
    **dict.fromkeys(("CGConv", "DNAConv", "FAConv"), lambda c: (c,)),
    **dict.fromkeys(("GINConv", "GINEConv"), lambda c: (_mlp(c, c),)),
    **dict.fromkeys(("FastRGCNConv", "RGATConv", "RGCNConv"), lambda c: (c, c, RELATIONS)),
    **dict.fromkeys(("HANConv", "HGTConv"), lambda c: (c, c, METADATA, HEADS)),
    **dict.fromkeys(
        ("FeaStConv", "GATConv", "GATv2Conv", "SuperGATConv", "TransformerConv"),
        lambda c: (c, c // HEADS, HEADS),
    ),
    "APPNP": lambda c: (3, 0.1),
    "ARMAConv": lambda c: (c, c, 2, 2),
    "ChebConv": lambda c: (c, c, 3),
    "EdgeConv": lambda c: (_mlp(2 * c, c),),
    "GCN2Conv": lambda c: (c, 0.1, 0.5, 1),
    "GMMConv": lambda c: (c, c, EDGE_DIM, 2),
    "GatedGraphConv": lambda c: (c, 2),
    "HEATConv": lambda c: (c, c, 2, RELATIONS, 2, EDGE_DIM, 2),
    "NNConv": lambda c: (c, 4, nn.Linear(EDGE_DIM, 4 * c)),
    "PDNConv": lambda c: (c, c, EDGE_DIM, 4),
    "PNAConv": lambda c: (c, c, ["mean", "max", "std"], ["amplification"], torch.arange(4)),
    "PPFConv": lambda c: (_mlp(c + 4, c),),
    "PointGNNConv": lambda c: (_mlp(c, 3), _mlp(c + 3, c), _mlp(c, c)),
    "PointNetConv": lambda c: (_mlp(c + 3, c),),
    "SSGConv": lambda c: (c, c, 0.1, 2),
    "SignedConv": lambda c: (c, c, True),
}


def make(name: str, width: int, library: Any = pyg.nn, **options: Any) -> nn.Module:
    return getattr(library, name)(*_ARGUMENTS.get(name, lambda c: (c, c))(width), **options)


def inputs(name: str, x: Tensor, edge_index: Tensor) -> dict[str, Any]:
    """The arguments of the layer's `forward`. Those that are real need a gradient if `x` does."""
    (nodes, width), device = x.shape, x.device
    if name == "MeshCNNConv":  # each of its nodes has four neighbours
        targets = torch.arange(nodes, device=device).repeat_interleave(4)
        edge_index = torch.stack([torch.randint_like(targets, nodes), targets])
    edges = edge_index.size(1)

    def real(*shape: int) -> Callable[[], Tensor]:
        return lambda: x.new_empty(shape).normal_().requires_grad_(x.requires_grad)

    makers: dict[str, Callable[[], Any]] = {
        "x": real(nodes, 2, width) if name == "DNAConv" else lambda: x,
        "x_0": real(nodes, width),
        "x_dict": lambda: {"node": x},
        "edge_index_dict": lambda: {METADATA[1][0]: edge_index},
        "neg_edge_index": lambda: edge_index.flip(0),
        "edge_attr": real(edges, width if name == "GINEConv" else EDGE_DIM),
        "edge_type": lambda: torch.randint(RELATIONS, (edges,), device=device),
        "node_type": lambda: torch.randint(2, (nodes,), device=device),
        **dict.fromkeys(("pos", "normal"), real(nodes, 3)),
        **dict.fromkeys(("edge_index", "hyperedge_index", "pos_edge_index"), lambda: edge_index),
    }
    parameters = list(inspect.signature(getattr(pyg.nn, name).forward).parameters.values())[1:]
    also = ["edge_attr"] * (name in ("GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv"))
    also += ["edge_type"] * (name != "FiLMConv")
    return {p.name: makers[p.name]() for p in parameters if p.default is p.empty or p.name in also}


class Largest(TorchDispatchMode):
    """Notes the size of the largest new tensor of real numbers."""

    numel = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = op(*args, **(kwargs or {}))
        found = [t for t in tree_leaves(out) if isinstance(t, Tensor) and t.is_floating_point()]
        self.numel = max([self.numel, *(t.numel() for t in found if not op.is_view)])
        return out


def stores_messages(layer: nn.Module, name: str, width: int) -> bool:
    """Whether a forward pass makes a tensor with `width / 5` numbers for each edge, or more."""
    edge_index = torch.randint(20, (2, 3000))
    given = inputs(name, torch.randn(20 if name != "MeshCNNConv" else 750, width), edge_index)
    with Largest() as largest:
        layer.eval()(**given)
    return largest.numel >= edge_index.size(1) * width // 5


def table() -> str:
    rows: dict[str, list[str]] = {}
    for name in NAMES:
        if name in NEEDS:
            outcome = "Not measured, as the layer needs a further package"
        elif stores_messages(gnnops.accelerate(make(name, 32), verbose=False), name, 32):
            outcome = "Stores its messages; the gathers, softmax and reduction use the plan"
        else:
            outcome = "Fused: no message is stored"
        rows.setdefault(outcome, []).append(f"`{name}`")
    lines = [f"| {what} | {len(names)} | {', '.join(names)} |" for what, names in rows.items()]
    return "\n".join(["| What it gets | Layers | Names |", "|---|--:|---|", *lines])


if __name__ == "__main__":
    print(table())
