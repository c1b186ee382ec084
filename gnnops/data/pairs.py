"""A list of pairs of nodes, for a link model to score."""

import os
from pathlib import Path

import torch
from torch import Tensor

from gnnops.data.dataset import Dataset
from gnnops.data.graph_tables import (
    SOURCE,
    TARGET,
    located_ends,
    node_ids,
    open_list,
    require_sound,
)
from gnnops.data.request import Request


def load_pairs(path: str | os.PathLike[str], data: Dataset) -> Tensor:
    """[2, rows]: the positions, in the graph of `data`, of the two node ids on each line."""
    table = open_list(Path(path).expanduser(), SOURCE, TARGET)
    ends = located_ends(table, node_ids(data), data.name)
    require_sound(table, Request())
    return torch.from_numpy(ends)
