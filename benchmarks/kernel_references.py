"""The kernels' definitions in plain NumPy, and GraKeL where it differs from them."""

import grakel
import networkx as nx
import numpy as np


def tangent(graphs, inputs, blocks, layers, mean, jumping):
    """GNTK by a loop over the pairs. `graphs` are adjacency matrices."""
    sums = [a + np.eye(len(a)) for a in graphs]
    sums = [a / a.sum(1, keepdims=True) for a in sums] if mean else sums
    roots = [[] for _ in graphs]

    def pair(i, j):
        sigma = theta = inputs[i] @ inputs[j].T
        total = 0
        for block in range(blocks):
            sigma, theta = sums[i] @ sigma @ sums[j].T, sums[i] @ theta @ sums[j].T
            for layer in range(block * layers, (block + 1) * layers):
                if i == j:
                    roots[i].append(np.sqrt(sigma.diagonal()))
                scale = roots[i][layer][:, None] * roots[j][layer]
                cosine = np.minimum(np.maximum(sigma / scale, -1), 1)
                angle = np.pi - np.arccos(cosine)
                sigma = scale * (cosine * angle + np.sqrt(1 - cosine * cosine)) / np.pi
                theta = theta * angle / np.pi + sigma
            total = theta.sum() + total * jumping
        return total

    found = np.diag([pair(i, i) for i in range(len(graphs))])
    for i, j in zip(*np.triu_indices(len(graphs), 1), strict=True):
        found[i, j] = found[j, i] = pair(i, j)
    return found


def has_one_embedding(graph, dimensions=6):
    """Whether any solver gives the same histograms: the leading eigenvalues are simple, and no
    entry of their vectors is at the edge of a bin."""
    if len(graph) <= dimensions + 1:
        return False
    values, vectors = np.linalg.eigh(nx.to_numpy_array(graph))
    order = np.argsort(-abs(values))
    leading, cells = order[:dimensions], 16 * abs(vectors[:, order[:dimensions]])
    simple = (abs(values[leading, None] - values) < 1e-4).sum() == dimensions
    apart = abs(values[leading[-1]]) - abs(values[order[dimensions]]) > 1e-4
    return simple and apart and (abs(cells - cells.round().clip(1)) > 1e-6).all()


def pyramid(histograms):
    """The kernel of GraKeL's histograms. Its own adds the partial sums again at each level."""
    levels = [np.array([one.ravel() for one in level]) for level in zip(*histograms, strict=True)]
    shared = [np.array([np.minimum(row, level).sum(1) for row in level]) for level in levels]
    last = len(shared) - 1
    return shared[-1] + sum(2.0 ** (i - last) * (shared[i] - shared[i + 1]) for i in range(last))


class NormalisedLaplacian(grakel.MultiscaleLaplacian):
    """GraKeL leaves out the halves in det(½S⁻¹ + ½S'⁻¹), which would shrink each level."""

    def pairwise_operation(self, x, y):
        return super().pairwise_operation(x, y) * 2 ** (len(x[0]) / 2)


def for_matching(graph, node_key="label", edge_key="label"):
    edges = {(u, v): value for u, v, value in graph.to_directed().edges(data=edge_key)}
    return [nx.to_numpy_array(graph), dict(graph.nodes(data=node_key)), edges]
