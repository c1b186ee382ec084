"""A batch of graphs, as models take it."""

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._movable import Movable
from gnnops.plans.graph import Graph


class Batch(Movable):
    """Several graphs as one, with their plan. What the data set lacks is None.

    Attributes:
        graph: the `Graph`.
        node_attr, edge_attr: continuous features, [N, F] and [E, F].
        node_label, edge_label: categorical features as int64 codes, [N, K] and [E, K].
        y: the targets, one row for each graph.

    Whatever else the data set holds appears under its own name.
    """

    _constants = ("label_counts", "coding", "built")

    graph: Graph
    node_attr: Tensor | None = None
    node_label: Tensor | None = None
    edge_attr: Tensor | None = None
    edge_label: Tensor | None = None
    y: Any = None
    label_counts: Any = ()
    coding: str | None = None
    built: Any = None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def extended(self, **attributes: Any) -> "Batch":
        """A batch that also has these attributes."""
        return Batch.of(**vars(self) | attributes)

    @property
    def x(self) -> Tensor:
        """[node_attr ‖ one-hot node_label], as PyG has it; a column of ones if there is neither."""
        parts = [] if self.node_attr is None else [self.node_attr]
        if self.node_label is not None:
            columns = zip(self.node_label.unbind(1), self.label_counts, strict=True)
            parts += [
                F.one_hot(column, count).to(torch.get_default_dtype()) for column, count in columns
            ]
        return torch.cat(parts or [torch.ones(self.num_nodes, 1, device=self.graph.device)], 1)

    @property
    def edge_index(self) -> Tensor:
        return self.graph.edge_index

    @property
    def batch(self) -> Tensor:
        return self.graph.batch

    @property
    def ptr(self) -> Tensor:
        return self.graph.ptr

    @property
    def num_nodes(self) -> int:
        return self.graph.num_nodes

    @property
    def num_graphs(self) -> int:
        return self.graph.num_graphs

    def __repr__(self) -> str:
        items = ((name, value) for name, value in vars(self).items() if name not in self._constants)
        shown = (f"{name}={list(v.shape) if isinstance(v, Tensor) else v}" for name, v in items)
        return f"Batch({', '.join(shown)})"
