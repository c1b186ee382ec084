"""The graphs that benchmarks run on: real ones from a folder, or generated ones like them."""

import functools
import itertools
import math
import random
from pathlib import Path

import networkx as nx
import torch

import gnnops
from benchmarks.harness import Settings
from gnnops.data import Dataset, generators

_FILES = {
    "molecules": "NCI1.zip",
    "social": "IMDB-BINARY.zip",
    "proteins": "DD.zip",
    "distances": "BZR_MD.zip",
    "threads": "REDDIT-BINARY.zip",
    "zinc": "ZINC12k.csv.gz",
}
KINDS = ["molecules", "social", "power-law"]
_LARGE = {f"power-law-1e{power}": 10**power for power in (6, 7, 8)}  # edges, ten to a node


def _collaborations(count: int) -> Dataset:
    """Ego networks of about 20 nodes: a few overlapping cliques around one centre."""
    rng, graphs = random.Random(0), []
    for number in range(count):
        size = 12 + int(rng.expovariate(1 / 8))
        graphs.append(nx.star_graph(size - 1))
        graphs[-1].graph["y"] = number % 2
        for _ in range(4):
            cast = rng.sample(range(1, size), size * 2 // 5)
            graphs[-1].add_edges_from(itertools.combinations(cast, 2))
    return gnnops.data.load(graphs)


def _contacts(count: int) -> Dataset:
    """Chains of about 280 nodes, each in contact with about five others, most of them near it."""
    rng = random.Random(0)
    sizes = [60 + int(rng.expovariate(1 / 220)) for _ in range(count)]
    graphs = [nx.newman_watts_strogatz_graph(n, 4, 0.25, rng) for n in sizes]
    for number, graph in enumerate(graphs):
        graph.graph["y"] = number % 2
    return gnnops.data.load(graphs)


def _distances(count: int) -> Dataset:
    """Complete graphs on about 21 labelled points, with their distances on the edges."""
    rng, graphs = random.Random(0), []
    for _ in range(count):
        points = [[rng.gauss(0, 2) for _ in range(3)] for _ in range(rng.randint(10, 32))]
        graphs.append(nx.complete_graph(len(points)))
        for node in graphs[-1].nodes.values():
            node["label"] = rng.randrange(8)
        for u, v, edge in graphs[-1].edges(data=True):
            edge["edge_attr"] = math.dist(points[u], points[v])
    return gnnops.data.load(graphs)


@functools.cache
def dataset(kind: str, folder: Path | None) -> Dataset:
    if folder is not None:
        return gnnops.data.load(next(folder.rglob(_FILES[kind]), folder / _FILES[kind]))
    if kind == "threads":
        return gnnops.data.load(
            [nx.dual_barabasi_albert_graph(430, 1, 2, 0.85, i) for i in range(200)]
        )
    if kind == "distances":
        return _distances(306)
    if kind == "proteins":
        return _contacts(128)
    return _collaborations(1000) if kind == "social" else generators.motifs(4110)


def sample(kind: str, settings: Settings, count: int | None) -> Dataset:
    """`count` graphs of a data set, or all, the same ones each time."""
    data = dataset(kind, settings.data)
    return data[torch.randperm(len(data), generator=torch.Generator().manual_seed(0))[:count]]


@functools.cache
def power_law(
    nodes: int = 170_000, edges: int = 2_300_000, device: torch.device | None = None
) -> gnnops.Graph:
    """Undirected and simple, with degrees of exponent 2.5, and numbered at random: no locality.

    It is made on `device`, whose random numbers are its own.
    """
    drawn = {"generator": torch.Generator(device or "cpu").manual_seed(0), "device": device}
    ranks = (torch.rand(2, edges // 2, dtype=torch.float64, **drawn) ** 3 * nodes).long()
    u, v = torch.randperm(nodes, **drawn)[ranks]
    keys = torch.cat([u * nodes + v, v * nodes + u]).unique()
    return gnnops.Graph(torch.stack([keys // nodes, keys % nodes]), nodes)


def large_kinds(settings: Settings) -> list[str]:
    return list(_LARGE) if settings.large else []


def graph(kind: str, settings: Settings, count: int = 128) -> gnnops.Graph:
    """A power-law graph, or a batch of `count` graphs."""
    if kind in _LARGE:
        edges = max(int(_LARGE[kind] * settings.large), 100)
        return power_law(edges // 10, edges, settings.device)
    found = power_law() if kind == "power-law" else sample(kind, settings, count).whole.graph
    return found.to(settings.device)
