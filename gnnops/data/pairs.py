"""Pairs of nodes by their ids, for a link model to score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnops.data.columns import parse_id
from gnnops.data.dataset import Dataset
from gnnops.data.files import PathLike
from gnnops.data.graph_tables import SOURCE, TARGET, node_ids, open_list


def load_pairs(path: PathLike) -> list[tuple[str, str]]:
    """The two node ids on each line, as they are written."""
    table = open_list(Path(path).expanduser(), SOURCE, TARGET)
    ends = (table.columns[table.find(names) or ""].cells() for names in (SOURCE, TARGET))
    return list(zip(*ends, strict=True))


def locate_pairs(pairs: Sequence[tuple[Any, Any]], data: Dataset) -> Tensor:
    """[2, pairs]: the positions of these ids among the nodes of one graph, or -1."""
    position = {name: number for number, name in enumerate(node_ids(data))}
    found = [position.get(parse_id(str(name)), -1) for pair in pairs for name in pair]
    return torch.tensor(found, dtype=torch.long).view(-1, 2).T
