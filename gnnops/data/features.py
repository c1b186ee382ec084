"""A data set with other features than its own."""

from dataclasses import replace

import torch

from gnnops.data.dataset import Dataset


def without_attributes(data: Dataset) -> Dataset:
    """Only the labels of nodes and edges, which is how most published TU figures were obtained."""
    schema = data.schema
    return (
        data.with_reading(no_attributes=True)
        .without_field("node_attr")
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


def with_random_features(data: Dataset, width: int = 3, seed: int = 0) -> Dataset:
    """`data` with `width` standard normal values in place of each node's labels and attributes.

    A model can then learn only from the edges. `fit` draws new values for each training step.
    """
    if width < 1:
        raise ValueError(f"the width of random features must be at least 1, not {width}")
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(int(data.sizes().sum()), width, generator=generator)
    return data.with_node_features(values).with_reading(random_features=width, seed=seed)
