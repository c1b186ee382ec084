"""What the kernels share: the estimator protocol, and Gram matrices of sparse features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gnnops._backends import native
from gnnops._limits import require_memory
from gnnops._watch import Report
from gnnops.data import Dataset, join, load
from gnnops.data.formats.networkx import is_networkx
from gnnops.ops.gram import sparse_gram

Matrix = NDArray[np.float64]


def _read(graphs: Any) -> Dataset:
    """No kernel reads targets, and looking for them in many small graphs takes time."""
    listed = isinstance(graphs, list) and graphs and is_networkx(graphs[0])
    return load(graphs, targets=[] if listed else None)


class Kernel(TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """`fit` keeps the graphs. `transform` gives [new graphs, fitted graphs], the block that a joint
    fit would give, ready for `SVC(kernel="precomputed")`.

    Attributes:
        learned: the names of the arrays that `fit` takes from the graphs or draws. With those and
            `graphs_`, a kernel is fitted.
    """

    learned: tuple[str, ...] = ()

    def fit(self, X: Any, y: Any = None) -> "Kernel":
        self.graphs_ = _read(X)
        self.learn(self.graphs_)
        return self

    def learn(self, data: Dataset) -> None:
        """Checks the settings, and sets the arrays in `learned`."""

    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        fitted = len(self.graphs_)
        return self.block(join(self.graphs_, _read(X)), slice(fitted, None), slice(fitted))

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        return self.block(self.fit(X).graphs_, slice(None), slice(None))

    @abstractmethod
    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        """Part of the Gram matrix of `data`. The columns are the fitted graphs."""


class CountingKernel(Kernel):
    """Σ_f x_f · y_f, or with `minimum` Σ_f min(x_f, y_f), over the counts of `features`."""

    normalize: bool
    minimum = False

    @abstractmethod
    def features(self, data: Dataset) -> Any:
        """A SciPy CSR array with a row for each graph."""

    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        counts = self.features(data).astype(np.float64, copy=False)
        a, b = (counts if part == slice(None) else counts[part] for part in (rows, columns))
        matrix = gram(a, b, self.minimum)
        if not self.normalize:
            return matrix
        own = (counts if self.minimum else counts.multiply(counts)).sum(1)
        return normalised(matrix, own, rows, columns)


class DistanceKernel(Kernel):
    """exp(−γ D / scale), where the scale is by default the median positive D of the fitted graphs.

    A graph with no nodes is at 0 from every graph.
    """

    gamma: float
    scale: float | None
    learned: tuple[str, ...] = ("scale_",)

    @abstractmethod
    def distances(self, data: Dataset, rows: slice, columns: slice) -> Matrix: ...

    def fit(self, X: Any, y: Any = None) -> "DistanceKernel":
        self._fit(X, self.scale is None)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        return self._decayed(self._fit(X, True), self.graphs_, slice(None), slice(None))

    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        return self._decayed(self.distances(data, rows, columns), data, rows, columns)

    def _fit(self, X: Any, measure: bool) -> Matrix:
        require_positive(gamma=self.gamma, scale=self.scale)
        data = super().fit(X).graphs_
        found = self.distances(data, slice(None), slice(None)) if measure else np.empty((0, 0))
        present = data.sizes().numpy() > 0
        self.scale_ = np.array(self.scale or positive_median(found[present[:, None] & present]))
        return found

    def _decayed(self, distances: Matrix, data: Dataset, rows: slice, columns: slice) -> Matrix:
        return decayed(distances, self.gamma / float(self.scale_), data, rows, columns)


def decayed(distances: Matrix, rate: float, data: Dataset, rows: slice, columns: slice) -> Matrix:
    """exp(−rate D) in place, with a graph that has no nodes at 0 from every graph."""
    matrix, present = torch.from_numpy(distances).mul_(-rate).exp_(), data.sizes() > 0
    return matrix.mul_(present[rows, None]).mul_(present[columns]).numpy()


def normalised(matrix: Matrix, own: Matrix, rows: slice, columns: slice) -> Matrix:
    """In place, from each graph's kernel with itself. Where that is 0, so is its whole row."""
    scale = torch.from_numpy(np.where(own > 0, own, np.inf) ** -0.5)
    return torch.from_numpy(matrix).mul_(scale[rows, None]).mul_(scale[columns]).numpy()


def new_block(data: Dataset, rows: slice, columns: slice) -> Matrix:
    shape = [len(range(len(data))[part]) for part in (rows, columns)]
    require_memory(16 * math.prod(shape), f"a Gram matrix of {shape[0]:,} × {shape[1]:,} graphs")
    return np.zeros(shape)


def positive_median(values: Matrix) -> float:
    values = values[values > 0]
    return float(np.median(values)) if len(values) else 1.0


def require_counts(least: int, most: float = math.inf, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Integral) and least <= value <= most):
            limit = f" to {most}" if most < math.inf else ""
            raise ValueError(f"{name} must be an integer from {least}{limit}, not {value!r}")


def require_positive(**values: Any) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a positive number, not {value!r}")


@contextmanager
def watched(what: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the steps just done. As in native code, long work shows its
    progress, and work of hours is refused with its estimate after the first seconds."""
    done = 0.0

    def advance(steps: float) -> None:
        nonlocal done
        report.update(done := done + float(steps))

    with closing(Report(what, max(float(total), 1))) as report:
        yield advance


def tally(tables: Sequence[Any], ptr: Any, weights: Any = None) -> Any:
    """A CSR array with a block of columns for each table, in which row i counts the columns
    table[ptr[i]:ptr[i + 1]], or adds up their weights."""
    *parts, width = native.tally(tables, ptr, weights)
    return sparse.csr_array(tuple(parts), (len(ptr) - 1, width))


def gram(a: Any, b: Any, minimum: bool) -> Matrix:
    left, right = (
        [
            torch.from_numpy(m.indptr).long(),
            torch.from_numpy(m.indices).long(),
            torch.from_numpy(m.data),
        ]
        for m in (a, sparse.csc_array(b))  # converting sorts each feature's graphs
    )
    return sparse_gram(left, right, b.shape[0], minimum).numpy()
