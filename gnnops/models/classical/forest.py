"""A random forest on the counts of Weisfeiler-Leman colours."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops.data import Batch, Dataset, Schema
from gnnops.models.classical.fitted import Fitted
from gnnops.models.parts.fingerprints import node_colours
from gnnops.models.structure import Structure
from gnnops.ops.scatter import pool

_MOST_COLOURS = 8192
_SURE = 1e-6  # the least probability, so that its logarithm is finite


class Forest(Fitted):
    """Its features are each graph's counts of the colours that two training graphs share, and the
    sums and means of any continuous node features. Each target column has its own trees.

    Args:
        rounds: the rounds of colour refinement.
        trees: the number of trees for each target.
    """

    learned = ("colours", "roots", "branches", "thresholds", "values")
    colours: Tensor  # sorted
    roots: Tensor  # [targets, trees]
    branches: Tensor  # [nodes, 3]: the feature and both children. A leaf is its own children.
    thresholds: Tensor
    values: Tensor  # [nodes, classes or 1]

    def __init__(self, schema: Schema, *, rounds: int = 2, trees: int = 300) -> None:
        super().__init__(schema)
        self.trees = trees
        colours = partial(node_colours, schema=schema, rounds=rounds)
        self.structure = [Structure("colours", colours, "node")]

    def learn(self, data: Dataset) -> None:
        self.adapt_to(data)
        batch = self.prepare(data).whole
        kinds, numbers = batch.colours.unique(return_inverse=True)
        held = (numbers * len(data) + batch.batch[:, None]).unique() // len(data)
        counts = held.bincount(minlength=len(kinds))
        common = counts.argsort(descending=True, stable=True)[:_MOST_COLOURS]
        self.colours = kinds[common[counts[common] > 1]].sort().values
        table = self._features(batch)
        index = table.indices().int().numpy()
        features = import_module("scipy.sparse").csr_array(
            (table.values().numpy(), tuple(index)), table.shape
        )
        self._keep(list(self._grow(features, batch.y)))

    def _features(self, batch: Batch) -> Tensor:
        """Sparse float32: the colours' counts, the number of nodes, and the pooled features."""
        known = torch.nn.functional.pad(self.colours, (0, 1))
        columns = torch.searchsorted(self.colours, batch.colours)
        nodes, rounds = (known[columns] == batch.colours).nonzero().T
        index = torch.stack([batch.batch[nodes], columns[nodes, rounds]])
        ones, shape = (
            torch.ones_like(nodes, dtype=torch.float32),
            (batch.num_graphs, len(known) - 1),
        )
        counts = torch.sparse_coo_tensor(index, ones, shape, check_invariants=False)
        numbers = [batch.ptr.diff()[:, None]]
        if count := self.schema.node_attributes:
            own = batch.x[:, :count].double()  # so that the order of the nodes leaves no trace
            numbers += [pool(own, batch.graph, reduce) for reduce in ("sum", "mean")]
        return torch.cat([counts, torch.cat(numbers, 1).float().to_sparse()], 1).coalesce()

    def _grow(self, features: Any, y: Tensor) -> Iterator[tuple[Any, Any]]:
        """Each tree, with the values of its nodes."""
        ensemble, kind = import_module("sklearn.ensemble"), self.schema.target_kind
        how = {"random_state": 0, "n_jobs": torch.get_num_threads()}
        for column in y.reshape(len(y), -1).T.numpy():
            known = np.flatnonzero(~np.isnan(column))
            rows, targets = (features[known], column[known]) if len(known) else (features[:1], [0])
            if kind == "regression":
                forest = ensemble.RandomForestRegressor(self.trees, max_features=0.1, **how)
            else:
                forest = ensemble.RandomForestClassifier(self.trees, **how)
            for tree in (one.tree_ for one in forest.fit(rows, targets).estimators_):
                values = tree.value[:, 0]
                if kind != "regression":
                    shares = np.zeros(
                        (len(values), self.schema.outputs if kind == "classes" else 2)
                    )
                    shares[:, forest.classes_.astype(int)] = values / values.sum(1, keepdims=True)
                    values = shares if kind == "classes" else shares[:, 1:]
                yield tree, values

    def _keep(self, grown: Sequence[tuple[Any, Any]]) -> None:
        firsts, branches = np.cumsum([0, *(tree.node_count for tree, _ in grown)]), []
        for first, (tree, _) in zip(firsts, grown, strict=False):
            children = np.stack([tree.children_left, tree.children_right], 1)
            children = first + np.where(children < 0, np.arange(len(children))[:, None], children)
            branches.append(np.column_stack([tree.feature.clip(0), children]).astype(np.int32))
        self.roots = torch.from_numpy(firsts[:-1]).view(-1, self.trees)
        self.branches = torch.from_numpy(np.concatenate(branches))
        self.thresholds = torch.from_numpy(np.concatenate([tree.threshold for tree, _ in grown]))
        self.values = torch.from_numpy(np.concatenate([values for _, values in grown])).float()

    def outputs(self, batch: Batch) -> Tensor:
        features = self._features(batch).to_dense()
        nodes = self.roots.flatten().repeat(batch.num_graphs)
        moving = torch.arange(len(nodes), device=nodes.device)
        while len(moving):
            at = nodes[moving]
            column, left, right = self.branches[at].T
            below = features[moving // self.roots.numel(), column] <= self.thresholds[at]
            nodes[moving] = onward = torch.where(below, left, right).long()
            moving = moving[onward != at]
        mean = (
            self.values[nodes.view(batch.num_graphs, *self.roots.shape)].double().mean(2).flatten(1)
        )
        if self.schema.target_kind == "regression":
            return mean
        return mean.clamp(min=_SURE).log() if self.schema.classes else mean.logit(_SURE)
