"""A list of pairs of nodes, for a link model to score."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gnnops.data.columns import parse_id, positions
from gnnops.data.dataset import Dataset
from gnnops.data.graph_tables import _SOURCE, _TARGET, _list, _raise, _unless_among
from gnnops.data.request import Request


def load_pairs(path: str | os.PathLike[str], data: Dataset) -> Tensor:
    """[2, rows]: the positions, in the graph of `data`, of the two node ids on each line."""
    table = _list(Path(path).expanduser(), _SOURCE, _TARGET)
    ids = list(map(parse_id, data.origin.names)) if data.origin else range(data.whole.num_nodes)
    columns = [table.ids(table.find(names) or "") for names in (_SOURCE, _TARGET)]
    for column in columns:
        table.check(column, _unless_among(ids, f"which is not a node of {data.name}"))
    _raise(table, Request())
    return torch.from_numpy(np.stack([positions(column, ids) for column in columns]))
