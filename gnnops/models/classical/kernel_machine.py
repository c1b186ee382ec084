"""Support vector machines on a graph kernel."""

from collections.abc import Mapping
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnops._extras import require
from gnnops.data import Batch, Dataset, Schema
from gnnops.data.pack import Codes, Features, pack
from gnnops.models.classical.fitted import Fitted
from gnnops.models.options import require_one_of

_FIELDS = ("node_attr", "node_label", "edge_attr", "edge_label")


class Machine(NamedTuple):
    """Decisions that are linear in a graph's kernel values with the support graphs.

    There is one for each target column, or for each two of `classes`.
    """

    support: Tensor
    weights: Tensor
    bias: Tensor
    classes: Tensor

    def outputs(self, kernel: Tensor, schema: Schema) -> Tensor:
        """Of several classes, each scores its votes, and a third at most for its margins."""
        margins = torch.addmm(self.bias, kernel, self.weights)
        if schema.classes is None:
            return margins
        scores = margins.new_full((len(margins), schema.outputs), -1e9)
        if len(self.classes) == 2:
            scores[:, self.classes] = torch.cat([-margins, margins], 1)
            return scores
        first, second = torch.eye(len(self.classes)).to(margins)[
            torch.combinations(torch.arange(len(self.classes))).T
        ]
        wins, total = (margins >= 0).double(), margins @ (first - second)
        scores[:, self.classes] = wins @ first + (1 - wins) @ second + total / (3 * total.abs() + 3)
        return scores


def fit_machine(gram: NDArray[Any], rows: Tensor, y: Tensor, penalty: float, kind: str) -> Machine:
    """Learns from the `rows` of `gram` and `y`, passing over the gaps in each target column."""
    svm, columns = import_module("sklearn.svm"), y[rows].reshape(len(rows), -1).T
    weights: list[Any] = []
    bias: list[float] = []
    for column in columns:
        known = (~column.isnan()).nonzero()[:, 0].numpy()
        targets, chosen = column.double().numpy()[known], rows.numpy()[known]
        own, classes = np.zeros(len(rows)), np.unique(targets)
        mean = targets.sum() / max(len(known), 1)
        if len(classes) < 2:  # nothing to learn
            weights += [] if kind == "classes" else [own]
            bias += [] if kind == "classes" else [mean if kind == "regression" else 2 * mean - 1]
            continue
        machine = (svm.SVR if kind == "regression" else svm.SVC)(C=penalty, kernel="precomputed")
        shift, scale = (mean, targets.std()) if kind == "regression" else (0, 1)
        machine.fit(gram[np.ix_(chosen, chosen)], (targets - shift) / scale)
        support, dual = known[machine.support_], machine.dual_coef_ * scale
        bias += list(machine.intercept_ * scale + shift)
        if len(dual) == 1:
            own[support] = dual[0]
            weights.append(own)
            continue
        of_class = np.repeat(np.arange(len(classes)), machine.n_support_)
        for i, j in combinations(range(len(classes)), 2):  # as LIBSVM lays them out
            weights.append(own.copy())
            weights[-1][support] = dual[j - 1] * (of_class == i) + dual[i] * (of_class == j)
    table = torch.from_numpy(np.reshape(weights, (len(bias), len(rows))).T)
    used = table.any(1)
    offsets, codes = torch.tensor(bias, dtype=torch.float64), torch.from_numpy(classes).long()
    return Machine(rows[used], table[used], offsets, codes)


class KernelMachine(Fitted):
    """Keeps its support graphs, and computes their kernel with each batch.

    Args:
        kernel: a class of `gnnops.graph_kernels`.
        settings: its arguments.
    """

    learned: tuple[str, ...] = ("sizes", "edge_index", *_FIELDS, "weights", "bias", "classes")
    sizes: Tensor
    edge_index: Tensor
    weights: Tensor
    bias: Tensor
    classes: Tensor

    def __init__(
        self,
        schema: Schema,
        *,
        kernel: str = "WeisfeilerLehman",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        require("sklearn", "kernels")
        kernels = import_module("gnnops.graph_kernels")
        require_one_of(kernels.__all__, kernel=kernel)
        self.learned += getattr(getattr(kernels, kernel), "learned", ())
        super().__init__(schema)
        self.kernel = getattr(kernels, kernel)(**{"normalize": True, **(settings or {})})
        if schema.target_kind != "regression":
            self.notes = ["these probabilities are made from an SVM's margins, and not calibrated"]

    def keep(self, machine: Machine, data: Dataset, state: Mapping[str, Any]) -> None:
        """The support graphs are numbered in `data`, from which the kernel learned `state`."""
        for name, values in state.items():
            setattr(self, name, torch.tensor(values).contiguous())
        self.adapt_to(support := data[machine.support])
        self.sizes, self.edge_index = support.sizes(), support.whole.edge_index
        for name in (name for name in _FIELDS if support.field(name) is not None):
            setattr(self, name, support.field(name))
        _, self.weights, self.bias, self.classes = machine

    def outputs(self, batch: Batch) -> Tensor:
        kernel = torch.zeros(batch.num_graphs, len(self.sizes), dtype=torch.float64)
        if kernel.numel():
            self.kernel.graphs_ = self._graphs(self, self.sizes)
            for name in self.kernel.learned:
                setattr(self.kernel, name, getattr(self, name).cpu().double().numpy())
            kernel = torch.from_numpy(self.kernel.transform(self._graphs(batch, batch.ptr.diff())))
        machine = Machine(self.sizes, self.weights, self.bias, self.classes)
        return machine.outputs(kernel.to(self.device), self.schema)

    def _graphs(self, holder: Any, sizes: Tensor) -> Dataset:
        """With the codes as labels, since those that the model lacks have no values here."""
        levels = []
        for level in ("node", "edge"):
            found = (getattr(holder, f"{level}_{kind}") for kind in ("attr", "label"))
            attr, codes = (
                one.cpu() if one is not None and one.dim() == 2 else None for one in found
            )
            labels = None
            if codes is not None:
                known = torch.tensor([list(map(len, self.schema.features(level)[1]))])
                counts = torch.cat([known, codes + 1]).amax(0).tolist()
                labels = Codes(codes, tuple(tuple(range(count)) for count in counts))
            levels.append(Features(attr, labels, self.schema.features(level)[2]))
        data = pack("graphs", sizes.cpu(), holder.edge_index.cpu(), levels[0], levels[1], Schema())
        return data.with_schema(offsets=self.schema.offsets)
