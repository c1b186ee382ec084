"""Autobahn: a network whose neurons are the occurrences of template graphs."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gnnops._backends import native
from gnnops.data import Batch, Dataset, Schema
from gnnops.models.base import Network
from gnnops.nn import AutobahnLayer
from gnnops.plans.template import as_templates
from gnnops.structure.neurons import Neurons, Shape
from gnnops.structure.search import Labels, Search


class _Finder:
    """Finds a batch's neurons. It is apart from the model, so that a data set holds no weights."""

    def __init__(self, shapes: list[Shape], induced: bool, schema: Schema) -> None:
        self.shapes, self.induced, self.schema = shapes, induced, schema
        self.key = repr([induced, *((s.template.labels, s.template.neighbours) for s in shapes)])

    def search(self, batch: Batch) -> Search:
        columns = (
            (batch.node_label, self.schema.node_vocabularies),
            (batch.edge_label, self.schema.edge_vocabularies),
        )
        labels = (
            None if codes is None else Labels(codes[:, 0], names[0]) for codes, names in columns
        )
        return Search(batch.graph, *labels)

    def __call__(self, batch: Batch) -> None:
        search = self.search(batch)
        batch.neurons = {self.key: [Neurons(shape, search, self.induced) for shape in self.shapes]}


class Autobahn(Network):
    """Autobahn (Thiede et al., 2021). The defaults are the published molecular model.

    Args:
        templates: NetworkX graphs, or texts such as "cycle6" and "0-1 1-2 2-0 2-3", in a list or
            between commas. A "label" on a node or edge matches the data's first label column.
        induced: count only occurrences with no further edges among their nodes.
        blocks: residual blocks for each template in a layer.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 128,
        layers: int = 5,
        dropout: float = 0.0,
        templates: str | Sequence[Any] = "path3,path4,path5,path6,cycle5,cycle6",
        induced: bool = False,
        blocks: int = 2,
    ) -> None:
        super().__init__(schema, hidden, layers, dropout)
        shapes = [Shape(template) for template in as_templates(templates)]
        if blocks < 1:
            raise ValueError(f"blocks must be at least 1, not {blocks}")
        self.finder, self.states = _Finder(shapes, induced, schema), 4 + layers * (1 + 4 * blocks)
        self.bond_encoders = nn.ModuleList(self.edge_embedding() for _ in shapes)
        self.layers = nn.ModuleList(AutobahnLayer(shapes, hidden, blocks) for _ in range(layers))

    def add_structure(self, data: Dataset) -> Dataset:
        finder, rows = self.finder, data.sizes().double()
        search = finder.search(data.whole)
        for shape in finder.shapes:
            # Past this, the average graph is too large, and counting on would only take time.
            most = (
                max(len(data), 1)
                * native.host_memory()
                // (4 * self.hidden * self.states * shape.slots)
            )
            rows += search.count(shape.template, finder.induced, most) * float(shape.slots)
        advice = "use fewer or smaller templates, or induced=True"
        return self.with_costs(data, rows, self.states, "slots", advice).with_step(finder)

    def prepare_batch(self, batch: Batch) -> Batch:
        if self.finder.key not in getattr(batch, "neurons", ()):
            batch = batch.extended()
            self.finder(batch)
        return batch

    def embed_nodes(self, batch: Batch) -> Tensor:
        neurons, x = batch.neurons[self.finder.key], self.encode_nodes(batch)
        edges = batch.edge_attr, batch.edge_label, batch.graph.num_edges
        slots = [
            found.from_bonds(encoder(*edges))
            for encoder, found in zip(self.bond_encoders, neurons, strict=True)
        ]
        for layer in self.layers:
            x, slots = layer(x, slots, neurons)
        return x
