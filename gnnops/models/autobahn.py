"""Autobahn: a network whose neurons are the occurrences of template graphs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from gnnops._backends import native
from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least
from gnnops.models.structure import Cost, Structure
from gnnops.nn import AutobahnLayer
from gnnops.plans.template import as_templates
from gnnops.structure.neurons import Neurons, Shape
from gnnops.structure.search import Labels, Search


class _Finder:
    """Finds a batch's neurons. It is apart from the model, so that a data set holds no weights."""

    def __init__(self, shapes: list[Shape], induced: bool, schema: Schema) -> None:
        self.shapes, self.induced, self.schema = shapes, induced, schema

    def __repr__(self) -> str:
        templates = [(shape.template.labels, shape.template.neighbours) for shape in self.shapes]
        return repr([self.induced, templates, self.schema.coding])

    def search(self, batch: Batch) -> Search:
        columns = (
            (batch.node_label, self.schema.node_vocabularies),
            (batch.edge_label, self.schema.edge_vocabularies),
        )
        labels = (
            None if codes is None else Labels(codes[:, 0], names[0]) for codes, names in columns
        )
        return Search(batch.graph, *labels)

    def neurons(self, batch: Batch) -> list[Neurons]:
        search = self.search(batch)
        return [Neurons(shape, search, self.induced) for shape in self.shapes]

    def rows(self, batch: Batch, row_bytes: int) -> Tensor:
        search, rows = self.search(batch), batch.ptr.diff().double().cpu()
        for shape in self.shapes:
            # Past this, the average graph is too large, and counting on would only take time.
            most = max(batch.num_graphs, 1) * native.host_memory() // (row_bytes * shape.slots)
            rows += search.count(shape.template, self.induced, most).cpu() * float(shape.slots)
        return rows


class Autobahn(Stack):
    """Autobahn (Thiede et al., 2021). The defaults are the published molecular model.

    Args:
        templates: the small graphs that are searched for, between commas, such as cycle6, path4,
            star3, clique4 or "0-1 1-2 2-0 2-3". In Python, a list may hold NetworkX graphs.
        induced: take only occurrences with no further edges among their nodes.
        blocks: the number of residual blocks for each template in a layer.
        apart: each template has its own maps to and from the nodes, as in the authors' code.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 128,
        layers: int = 5,
        *,
        templates: str | Sequence[Any] = "path3,path4,path5,path6,cycle5,cycle6",
        induced: bool = False,
        blocks: int = 2,
        apart: bool = True,
        virtual_node: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(1, blocks=blocks)
        shapes = [Shape(template) for template in as_templates(templates)]
        finder, vectors = _Finder(shapes, induced, schema), 4 + layers * (1 + (4 - apart) * blocks)
        rows = partial(finder.rows, row_bytes=4 * hidden * vectors)
        cost = Cost(rows, vectors, "slots", "use fewer or smaller templates, or induced=True")
        self.structure = [Structure("neurons", partial(_Finder.neurons, finder), cost=cost)]
        self.bond_encoders = nn.ModuleList(self.edge_embedding(edge_features) for _ in shapes)
        self.layers = nn.ModuleList(
            AutobahnLayer(shapes, hidden, blocks, apart) for _ in range(layers)
        )
        self.add_virtual_node(virtual_node, layers)

    def embed_nodes(self, batch: Batch) -> Tensor:
        x, between = self.encode_nodes(batch), self.between_layers(batch)
        slots = [
            found.from_bonds(self.embed_edges(batch, encoder))
            for encoder, found in zip(self.bond_encoders, batch.neurons, strict=True)
        ]
        for layer in self.layers:
            x, slots = layer(between(x), slots, batch.neurons)
        return x
