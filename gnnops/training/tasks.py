"""The loss and the metrics that go with a kind of target."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._threads import cross_entropy
from gnnops.data import DataError, Dataset, Schema
from gnnops.data.columns import spelling
from gnnops.data.errors import listing
from gnnops.data.schema import key_of
from gnnops.training import metrics
from gnnops.training.metrics import Metric

Loss = Callable[[Tensor, Tensor], Tensor]
_RARE = 0.2  # below this share of one of two classes, always naming the other scores too well


class Task(NamedTuple):
    name: str
    loss: Loss
    metrics: dict[str, Metric]
    metric: str  # the one that chooses the epoch
    sign: int  # 1 if a higher score is better, else -1
    decode: Callable[[Tensor], Tensor]  # outputs → probabilities or values
    by_loss: bool = False  # the validation loss chooses the epoch, and not the metric
    positive: int | None = None  # the code of the one of two classes that is ranked

    def score(self, outputs: Tensor, y: Tensor) -> float:
        return self.metrics[self.metric](outputs, y)

    def scores(self, outputs: Tensor, y: Tensor, columns: Sequence[str] = ()) -> dict[str, float]:
        """Every metric, and its own metric for each of several named columns."""
        found = {name: metric(outputs, y) for name, metric in self.metrics.items()}
        for i, column in enumerate(columns if len(columns) > 1 else ()):
            found[f"{self.metric} of {column}"] = self.score(outputs[:, [i]], y[:, [i]])
        return found

    def require_defined(self, score: float) -> None:
        if math.isnan(score):
            raise DataError(
                f"{self.metric} needs two classes in the validation part, which has one; "
                "hold out more, or choose another metric"
            )

    def with_loss(self, loss: Loss | str | None, units: Tensor | None = None) -> "Task":
        """The user's, or else one with each target in its own units, so that none decides alone."""
        if isinstance(loss, str) and (self.name != "regression" or loss not in _ERRORS):
            raise ValueError(f"loss may be {' or '.join(_ERRORS)}, for regression; not {loss!r}")
        own = _ERRORS[loss] if isinstance(loss, str) else loss or self.loss
        if callable(loss) or units is None:
            return self._replace(loss=own)
        return self._replace(
            loss=lambda out, y: own(out / units, y / units), by_loss=len(units) > 1
        )

    def of_class(self, y: Tensor, schema: Schema, positive: int | None) -> "Task":
        """Ranks this one of two classes; by default the rarer in `y`, and of equals the second."""
        if len(schema.classes or ()) != 2:
            return self
        code = int((y == 1).sum() <= (y == 0).sum()) if positive is None else positive
        ranked = {name: metrics.against_the_rest(one, code) for name, one in _RANKING.items()}
        return self._replace(metrics=self.metrics | ranked, positive=code)

    def by(self, metric: str | None) -> "Task":
        if metric not in (None, *self.metrics):
            known = ", ".join(self.metrics)
            raise ValueError(f"the metrics of {self.name} are {known}, not {metric!r}")
        return self._replace(metric=metric or self.metric)


def _where_known(loss: Callable[..., Tensor]) -> Loss:
    def masked(outputs: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        each = loss(outputs, y.nan_to_num().to(outputs.dtype), reduction="none")
        return (each * known).sum() / known.sum().clamp(min=1)

    return masked


_ERRORS = {"absolute": _where_known(F.l1_loss), "squared": _where_known(F.mse_loss)}
_RANKING = {"roc-auc": metrics.roc_auc, "ap": metrics.average_precision}
CLASSIFICATION = Task(
    "classification",
    cross_entropy,
    {"accuracy": metrics.class_accuracy}
    | {name: metrics.against_the_rest(metric) for name, metric in _RANKING.items()},
    "accuracy",
    1,
    lambda outputs: outputs.softmax(1),
)
MULTILABEL = Task(
    "multi-label classification",
    _where_known(F.binary_cross_entropy_with_logits),
    {"accuracy": metrics.sign_accuracy} | _RANKING,
    "roc-auc",
    1,
    torch.sigmoid,
)
LINKS = MULTILABEL._replace(name="link prediction")
REGRESSION = Task(
    "regression",
    _ERRORS["absolute"],
    {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_square_error},
    "mae",
    -1,
    lambda outputs: outputs,
)
_BY_KIND = {"classes": CLASSIFICATION, "multilabel": MULTILABEL, "regression": REGRESSION}
METRICS = (*CLASSIFICATION.metrics, *REGRESSION.metrics)


def task_for(schema: Schema) -> Task:
    return _BY_KIND[schema.target_kind]


def level_of(data: Dataset) -> str:
    """What has targets: "node" or "graph"."""
    return "graph" if data.field("node_y") is None else "node"


def targets_of(data: Dataset) -> Tensor:
    y = data.field("node_y" if level_of(data) == "node" else "y")
    if y is None:
        what = "the graphs have no targets" if len(data) > 1 else "the nodes have no classes"
        raise DataError(f"{data.name}: {what}; docs/data.md says where each format keeps them")
    return y


def task_of(data: Dataset, metric: str | None = None, positive: Any = None) -> Task:
    """The task of learning the targets of `data`. `positive` is a class."""
    y, task, classes = targets_of(data), task_for(data.schema), data.schema.classes or ()
    if task is CLASSIFICATION:
        counts = y[y >= 0].bincount()
        if counts.count_nonzero() < 2:
            raise DataError(f"{data.name}: all are of one class, so there is nothing to learn")
        if len(classes) == 2 and counts.min() < _RARE * counts.sum():
            task = task.by("roc-auc")
    elif len(bad := y.isinf().nonzero()):
        raise DataError(f"{data.name}: the target of graph {int(bad[0, 0])} is infinite")
    if positive is not None:
        names = [spelling(one).lower() for one in classes]
        if len(classes) != 2 or spelling(positive).lower() not in names:
            found = listing(classes) or "none"
            raise ValueError(f"positive names one of two classes, not {positive!r} of {found}")
        positive = names.index(spelling(positive).lower())
    own = data.metric if data.metric in task.metrics else None
    return task.by(metric or own).of_class(y, data.schema, positive)


def require_targets(data: Dataset, known: Schema, new_classes: bool = False) -> None:
    """Raises unless a model of the schema `known` predicts the targets of `data`."""
    own, advice = data.schema, "make a model for them with models.create(name, data)"
    targets_of(data)
    if own.classes and known.classes:
        if not (new_classes or {*map(spelling, own.classes)} <= {*map(spelling, known.classes)}):
            raise DataError(f"{data.name} has classes that the model was not made for; {advice}")
        return
    has, needs = (list(map(key_of, one.targets)) for one in (own, known))
    alike = (own.target_kind, own.outputs) == (known.target_kind, known.outputs)
    if not alike or (has and needs and has != needs):
        found, wanted = (
            f"{listing(one.targets) or 'y'} ({one.target_kind})" for one in (own, known)
        )
        advice = "load it with like=model.schema" if {*has} >= {*needs} > set() else advice
        raise DataError(f"{data.name} has the targets {found}, but the model {wanted}; {advice}")
