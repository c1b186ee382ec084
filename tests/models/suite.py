"""Small data sets and helpers for the tests of models."""

import random
from functools import partial
from unittest import mock

import networkx as nx
import torch

import gnnops


def labelled_graphs(sizes=(5, 1, 8, 6, 7, 4), seed=0):
    """Undirected graphs with node labels, node attributes, edge labels and two classes."""
    rng, graphs = random.Random(seed), []
    for number, size in enumerate(sizes):
        graph = nx.gnp_random_graph(size, 0.5, seed=rng)
        for node in graph.nodes.values():
            node.update(label=rng.choice("CNO"), x=[rng.random(), rng.random()])
        for edge in graph.edges.values():
            edge.update(label=rng.choice("-="))
        graph.graph["y"] = number % 2
        graphs.append(graph)
    return graphs


def renumbered(graph, seed=0):
    """The same graph, with its nodes and its edges in another order."""
    rng, copy = random.Random(seed), nx.Graph(**graph.graph)
    copy.add_nodes_from(rng.sample(list(graph.nodes(data=True)), len(graph)))
    copy.add_edges_from(rng.sample(list(graph.edges(data=True)), graph.number_of_edges()))
    return copy


def outputs(name, graphs, batch_size=100, **options):
    """What a seeded, untrained model in float64 and eval mode gives for each graph."""
    data = gnnops.data.load(graphs)
    torch.manual_seed(0)
    model = gnnops.models.create(name, data, **options).double()
    return gnnops.training.predict(model, data, batch_size)


def compiling_with(backend):
    """Inductor takes many seconds for each model, and adds nothing that is ours."""
    return mock.patch("torch.compile", partial(torch.compile, backend=backend))


def count_distinct(rows, tolerance=1e-10):
    """The number of groups of rows that agree to within rounding."""
    apart = (rows[:, None] - rows).abs().amax(2) > tolerance * rows.abs().max()
    return len(apart.unique(dim=0))


def shrikhande_and_rook():
    """The two strongly regular graphs with parameters (16, 6, 2, 2)."""
    cells = [(row, column) for row in range(4) for column in range(4)]
    return [
        nx.Graph(((r, c), ((r + dr) % 4, (c + dc) % 4)) for r, c in cells for dr, dc in steps)
        for steps in ([(0, 1), (1, 0), (1, 1)], [(0, 1), (0, 2), (1, 0), (2, 0)])
    ]
