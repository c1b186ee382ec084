"""The graph neural tangent kernel (Du et al., 2019)."""

import numpy as np
import torch

from gnnops._library import define_named
from gnnops.data import Dataset
from gnnops.graph_kernels.base import Kernel, Matrix, normalised, require_counts
from gnnops.graph_kernels.inputs import attributes, codes, ranges
from gnnops.plans.simple import undirected_simple

_tangent_gram = define_named(
    "tangent_gram(Plan plan, Tensor ptr, int[] ranges, Tensor nodes, int node_labels, int blocks, "
    "int layers, bool mean, bool jumping) -> Tensor[]",
    lambda a: [a.nodes.new_empty(a.ranges[1::2]), a.nodes.new_empty(a.ptr.size(0) - 1)],
)


class NeuralTangent(Kernel):
    """GNTK: the kernel of an infinitely wide GIN under gradient descent.

    A node's input is its one-hot labels and its attributes, or without either its one-hot degree.

    Args:
        blocks: how many times each node is summed with its neighbours.
        layers: the ReLU layers after each sum.
        mean: divide each sum by the number of its terms.
        jumping: read out after every block, and not only after the last.
    """

    def __init__(
        self,
        blocks: int = 3,
        layers: int = 2,
        mean: bool = False,
        jumping: bool = True,
        normalize: bool = False,
    ) -> None:
        self.blocks, self.layers, self.mean, self.jumping = blocks, layers, mean, jumping
        self.normalize = normalize

    def learn(self, data: Dataset) -> None:
        require_counts(1, blocks=self.blocks, layers=self.layers)

    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        graph, labels, values = undirected_simple(data.whole.graph), codes(data), attributes(data)
        if labels.size(1) + values.size(1) == 0:
            labels = graph.in_degree()[:, None]
        matrix, own = _tangent_gram(
            plan=graph.plan,
            ptr=graph.batching()[0],
            ranges=ranges(data, rows, columns),
            nodes=torch.cat([labels, values], 1),
            node_labels=labels.size(1),
            blocks=int(self.blocks),
            layers=int(self.layers),
            mean=bool(self.mean),
            jumping=bool(self.jumping),
        )
        if not np.isfinite(own := own.numpy()).all():
            raise ValueError(f"{self.blocks} blocks overflow float64; use fewer, or mean=True")
        return normalised(matrix.numpy(), own, rows, columns) if self.normalize else matrix.numpy()
