"""McKay's graph6 format: one undirected graph a line."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import Folder, decode, read_file
from gnnops.data.formats.numbers import Numbers
from gnnops.data.pack import Features, pack
from gnnops.data.request import Request
from gnnops.data.targets import with_array


def read_graph6(path: Path, request: Request) -> Dataset:
    """Reads NAME.g6, and one class a line from NAME_labels.txt if that lies beside it."""
    request.require_undirected(path)
    sizes, parts, nodes = [], [np.empty((2, 0), np.int64)], 0
    for number, line in enumerate(decode(str(path), read_file(path)).split("\n"), 1):
        line = line.strip().removeprefix(">>graph6<<")
        if not line or line.startswith("#"):
            continue
        size, ends = _parse(line, f"{path}, line {number}")
        sizes.append(size)
        parts += ends + nodes, ends[::-1] + nodes
        nodes += size

    name = path.name.removesuffix(".gz").rpartition(".")[0]
    data = pack(name, sizes, np.concatenate(parts, 1), Features(), Features(), None)
    folder = Folder(path.parent, deep=False)
    if (file := folder.find(f"{name}_labels.txt".lower())) is None:
        return data
    labels = Numbers(*folder.read(file))
    if len(labels) != len(sizes):
        raise labels.error(f"{len(labels)} labels, but {path.name} has {len(sizes)} graphs")
    if "regression" in (request.target_kind, request.like and request.like.target_kind):
        return with_array(data, labels.where, labels.floats(), request)
    return with_array(data, labels.where, labels.integers(1), request, "classes")


def _parse(line: str, where: str) -> tuple[int, NDArray[np.int64]]:
    """Each character holds six bits: the node count, then the upper triangle column by column."""
    digits = np.frombuffer(line.encode(), np.uint8) - np.uint8(63)
    if digits.max() > 63:
        other = {":": " but sparse6", "&": " but digraph6"}.get(line[0], "")
        raise DataError(f"{where}: {line[:20]!r} is not graph6{other}")
    start, end = (2, 8) if line.startswith("~~") else (1, 4) if line[0] == "~" else (0, 1)
    size = sum(int(digit) << 6 * i for i, digit in enumerate(digits[start:end][::-1]))
    pairs = size * (size - 1) // 2
    if len(digits) != end + (pairs + 5) // 6:
        raise DataError(
            f"{where}: a graph of {size} nodes takes {end + (pairs + 5) // 6} characters, not "
            f"{len(digits)}; the file may be cut off"
        )
    found = np.flatnonzero(np.unpackbits(digits[end:, None], axis=1)[:, 2:].ravel()[:pairs])
    firsts = np.cumsum(np.arange(size))  # where the pairs of node j + 1 start
    later = np.searchsorted(firsts, found, side="right")
    return size, np.stack([found - firsts[later - 1], later])
