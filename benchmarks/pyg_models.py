"""Whole models as PyG's users write them, after `accelerate`: forward plus backward, planning
included."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch import Tensor, nn

from benchmarks import graphs
from benchmarks.harness import Case, Contest, Settings
from benchmarks.pyg_layers import against_pyg

RELATIONS = 4
BOND_VALUES = (5, 6, 2)


class APPNP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.spread = pyg.nn.APPNP(K=10, alpha=0.1)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.spread(self.mlp(x), edge_index)


class GCNII(nn.Module):
    def __init__(self, width: int, layers: int = 8) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(width, width), nn.Linear(width, width)
        self.convs = nn.ModuleList(pyg.nn.GCN2Conv(width, 0.1, 0.5, i + 1) for i in range(layers))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = start = self.first(x).relu()
        for conv in self.convs:
            x = conv(x, start, edge_index).relu()
        return self.last(x)


class Stack(nn.Module):
    def __init__(self, *convs: nn.Module) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)

    def forward(self, x: Tensor, **edges: Tensor) -> Tensor:
        for conv in self.convs[:-1]:
            x = conv(x, **edges).relu()
        return self.convs[-1](x, **edges)


class Bonds(nn.Module):
    """The sum of an embedding for each column, as in OGB's `BondEncoder`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(count, width) for count in BOND_VALUES)

    def forward(self, edge_attr: Tensor) -> Tensor:
        total = 0
        for i in range(edge_attr.shape[1]):
            total += self.tables[i](edge_attr[:, i])
        return total


class BondGIN(pyg.nn.MessagePassing):
    """The GIN layer of OGB's examples."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        inner = 2 * width
        self.mlp = nn.Sequential(
            nn.Linear(width, inner), nn.BatchNorm1d(inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.eps, self.bonds = nn.Parameter(torch.zeros(1)), Bonds(width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        neighbours = self.propagate(edge_index, x=x, edge_attr=self.bonds(edge_attr))
        return self.mlp((1 + self.eps) * x + neighbours)

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return F.relu(x_j + edge_attr)

    def update(self, aggr_out: Tensor) -> Tensor:
        return aggr_out


class BondGCN(pyg.nn.MessagePassing):
    """The GCN layer of OGB's examples."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.linear, self.root = nn.Linear(width, width), nn.Embedding(1, width)
        self.bonds = Bonds(width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        x, (row, col) = self.linear(x), edge_index
        degree = pyg.utils.degree(row, x.size(0), dtype=x.dtype) + 1
        norm = degree.rsqrt()[row] * degree.rsqrt()[col]
        out = self.propagate(edge_index, x=x, edge_attr=self.bonds(edge_attr), norm=norm)
        return out + F.relu(x + self.root.weight) / degree.view(-1, 1)

    def message(self, x_j: Tensor, edge_attr: Tensor, norm: Tensor) -> Tensor:
        return norm.view(-1, 1) * F.relu(x_j + edge_attr)


class OGB(nn.Module):
    def __init__(self, width: int, layer: type[nn.Module] = BondGIN, layers: int = 3) -> None:
        super().__init__()
        self.convs = nn.ModuleList(layer(width) for _ in range(layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, edge_index, edge_attr)).relu()
        return x


MODELS = {
    "APPNP": APPNP,
    "GCNII": GCNII,
    "LightGCN": None,
    "ChebNet": lambda c: Stack(*(pyg.nn.ChebConv(c, c, 3) for _ in range(3))),
    "RGCN": lambda c: Stack(*(pyg.nn.RGCNConv(c, c, RELATIONS) for _ in range(3))),
    "OGB GIN": OGB,
}


def cases(settings: Settings) -> Iterator[Case]:
    for width in settings.widths:
        for kind in ("molecules", "power-law"):
            for name in MODELS:
                build = partial(contest, settings, name, kind, width)
                yield Case(f"PyG's models, {kind}", f"{name} {kind} {width}", build)


def contest(settings: Settings, name: str, kind: str, width: int) -> Contest:
    large = partial(graphs.power_law, 75_000, 1_000_000)
    graph = (large() if kind == "power-law" else graphs.graph(kind, settings)).to(settings.device)
    nodes, edges, device = graph.num_nodes, graph.num_edges, settings.device
    given = {"edge_index": graph.edge_index}
    if name == "LightGCN":  # it scores a batch of pairs
        model = pyg.nn.LightGCN(nodes, width, num_layers=3)
        given["edge_label_index"] = torch.randint(nodes, (2, 1024), device=device)
    else:
        model, given["x"] = MODELS[name](width), settings.randn(nodes, width, grad=False)
    if name == "RGCN":
        given["edge_type"] = torch.randint(RELATIONS, (edges,), device=device)
    if name == "OGB GIN":
        columns = [torch.randint(count, (edges,), device=device) for count in BOND_VALUES]
        given["edge_attr"] = torch.stack(columns, 1)
    return against_pyg(model.to(device, settings.dtype), given, exact=name == "OGB GIN")
