"""A data set with other features than its own."""

from dataclasses import replace

from gnnops.data.dataset import Dataset


def without_attributes(data: Dataset) -> Dataset:
    """Only the labels of nodes and edges, which is how most published TU figures were obtained."""
    schema = data.schema
    return (
        data.without_field("node_attr")
        .without_field("edge_attr")
        .with_schema(
            replace(
                schema,
                node_attributes=0,
                edge_attributes=0,
                node_columns=schema.node_columns[schema.node_attributes :],
                edge_columns=schema.edge_columns[schema.edge_attributes :],
            )
        )
    )
