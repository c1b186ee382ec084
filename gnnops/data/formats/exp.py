"""The text format of the EXP data set (Abboud et al., 2021).

The number of graphs; then for each a line `nodes class`, and for each node a line
`label degree neighbour...`, with neighbours counted from 0.
"""

import re
from pathlib import Path

import numpy as np
import torch

from gnnops.data.columns import Column
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import read_file
from gnnops.data.formats.numbers import Numbers
from gnnops.data.pack import Features, encode, pack, undirected
from gnnops.data.request import Request
from gnnops.data.targets import with_array


def read_exp(path: Path, request: Request) -> Dataset | None:
    """None if the file holds no lines of bare numbers, and so may be a table."""
    numbers = Numbers(str(path), read_file(path), ragged=True)
    if len(numbers.above) >= numbers.text.count("\n"):
        return None
    request.require_undirected(path)
    rows = numbers.rows()
    line = 0

    def take(what: str, length: int | None = None) -> list[int]:
        nonlocal line
        line, cells = next(rows, (line, []))
        if not cells:
            raise DataError(f"{path}: it ends before {what}; the file may be cut off")
        whole = all(re.fullmatch(r"[-+]?\d{1,18}", cell) for cell in cells)
        if not whole or length not in (None, len(cells)):
            raise DataError(f"{path}, line {line}: expected {what}, found {' '.join(cells)[:40]!r}")
        return list(map(int, cells))

    labels: list[int] = []
    sizes, classes, sources, targets = [], [], [], []
    for graph in range(take("the number of graphs", 1)[0]):
        size, y = take(f"the node count and class of graph {graph}", 2)
        first = len(labels)
        for node in range(size):
            label, *rest = take(f"node {node} of graph {graph}")
            if not rest or rest[0] != len(rest) - 1 or not all(0 <= w < size for w in rest[1:]):
                raise DataError(
                    f"{path}, line {line}: expected a label, a degree, and that many neighbours "
                    f"below {size}"
                )
            labels.append(label)
            sources += [first + node] * rest[0]
            targets += [first + neighbour for neighbour in rest[1:]]
        sizes.append(len(labels) - first)
        classes.append(y)
    if surplus := next(rows, None):
        raise DataError(f"{path}, line {surplus[0]}: more than the {len(sizes)} graphs announced")

    index = undirected(np.array([sources, targets], np.int64), len(labels))[0]
    nodes = Features(None, encode([Column.of("label", labels)]))
    data = pack(path.stem, sizes, index, nodes, Features(), None)
    data = with_array(data, str(path), np.array(classes, np.int64)[:, None], request, "classes")
    if classes == [1, 0] * (len(classes) // 2):  # EXP's pairs, which a split must not part
        data = data.with_field("group", torch.arange(len(classes)) // 2, "graph")
    return data
