"""Gram matrices of sparse counts."""

from gnnops._library import define

sparse_gram = define(
    "sparse_gram(Tensor[] a, Tensor[] by_feature, int columns, bool minimum) -> Tensor",
    lambda a, by_feature, columns, minimum: a[2].new_empty(a[0].size(0) - 1, columns),
)
"""out[i, j] = Σ_f a[i, f] b[j, f], or Σ_f min(a[i, f], b[j, f]), in float64 on the host.

A matrix is its offsets, indices and values, which are trusted. `by_feature` is b transposed.
"""
