"""The outcome of a comparison, as a table, as JSON and as a plot."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gnnops._extras import require
from gnnops.data.files import PathLike
from gnnops.training.experiments import plots
from gnnops.training.inference.table import as_html
from gnnops.training.store.files import as_json
from gnnops.training.tasks import REGRESSION


@dataclass(frozen=True)
class Run:
    """One model on one split. `memory` is in bytes, and `scores` has every metric on test.

    `points` are the true and the predicted values of up to 5,000 test items, for the plot.
    """

    validation: float
    test: float
    scores: dict[str, float]
    seconds: float
    memory: int
    parameters: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    points: list[list[float]] | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Summary:
    """The mean and sample deviation of the test scores, the mean validation score, the total
    time, and the highest peak."""

    model: str
    options: dict[str, Any]
    mean: float
    deviation: float
    validation: float
    seconds: float
    memory: int
    parameters: int | None
    runs: list[Run]

    @property
    def undefined(self) -> int:
        """The number of runs without a test score."""
        return int(np.isnan(np.array([run.test for run in self.runs], float)).sum())

    @staticmethod
    def of(model: str, options: dict[str, Any], runs: list[Run]) -> "Summary":
        tests = np.array([run.test for run in runs], float)
        tests = tests[~np.isnan(tests)]
        mean = float(tests.mean()) if len(tests) else math.nan
        deviation = float(tests.std(ddof=1)) if len(tests) > 1 else math.nan
        seconds, memory = sum(run.seconds for run in runs), max(run.memory for run in runs)
        validation = float(np.array([run.validation for run in runs], float).mean())
        scores = mean, deviation, validation
        return Summary(model, options, *scores, seconds, memory, runs[0].parameters, runs)


@dataclass(frozen=True)
class Comparison:
    """`sizes` are those of the first split, and `folds` those of each. `baseline` answers the same
    for everything. `problems` says why each model that failed did."""

    data: str
    task: str
    metric: str
    protocol: str
    sizes: dict[str, int]
    folds: list[dict[str, int]]
    seed: int
    device: str
    processes: int
    models: list[Summary]
    baseline: Summary
    problems: dict[str, str]
    notes: list[str]

    @property
    def best(self) -> Summary:
        """The model with the best mean score on validation. The test scores have no say."""
        return (min if self.metric in REGRESSION.metrics else max)(
            self.models, key=lambda row: row.validation
        )

    def to_json(self) -> str:
        found = dataclasses.asdict(
            self, dict_factory=lambda own: {k: v for k, v in own if k != "points"}
        )
        return as_json(found | {"best": self.best.model})

    def to_pandas(self, runs: bool = False) -> Any:
        """A row for each model and the baseline or, with `runs`, for each of their runs."""
        every, costs = (*self.models, self.baseline), ("seconds", "memory", "parameters")
        if runs:
            rows = [
                {"model": row.model, "run": number, "test": run.test, "validation": run.validation}
                | {name: getattr(run, name) for name in costs}
                | run.scores
                for row in every
                for number, run in enumerate(row.runs, 1)
            ]
        else:
            names = "deviation", "validation", *costs
            rows = [
                {"model": row.model, "test": row.mean}
                | {name: getattr(row, name) for name in names}
                for row in every
            ]
        frame = require("pandas", "frames").DataFrame(rows)
        frame.attrs |= {"metric": self.metric, "notes": list(self.notes)}
        return frame

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
        return "\n".join(
            [*self._title(), *("  ".join(row).rstrip() for row in padded), *self._remarks()]
        )

    def _repr_html_(self) -> str:
        header, *rows = self._rows()
        return as_html(header, rows, [*self._title(), *self._remarks(), *self.notes])

    def _rows(self) -> list[list[str]]:
        correlated = any("correlation" in row.runs[0].details for row in self.models)
        header = ["model", f"test {self.metric}", "validation", "time", "memory", "parameters"]
        rows = [header + ["layer correlation"] * correlated]
        for row in (*self.models, self.baseline):
            correlations = np.array([run.details.get("correlation") for run in row.runs], float)
            test = " ± ".join(map(self._shown, (row.mean, row.deviation)[: len(row.runs)]))
            count = "-" if row.parameters is None else f"{row.parameters:,}"
            costs = [f"{row.seconds:,.1f} s", f"{row.memory / 1e6:,.0f} MB", count]
            costs.append(f"{correlations.mean():.3f}".replace("nan", "-"))
            costs = [""] * 4 if row is self.baseline else costs
            rows.append([row.model, test, self._shown(row.validation), *costs][: len(rows[0])])
        return rows

    def _title(self) -> list[str]:
        spans = {part: sorted({fold[part] for fold in self.folds}) for part in self.sizes}
        sizes = ", ".join(
            f"{n[0]:,}{f' to {n[-1]:,}' * (len(n) > 1)} {part}" for part, n in spans.items()
        )
        lines = [f"{self.data}, {self.protocol} ({sizes} {self.task}s), on {self.device}"]
        if any(n[-1] - n[0] > 1 for n in spans.values()):
            each = ("/".join(map(str, fold.values())) for fold in self.folds)
            lines.append(f"train/validation/test of each fold: {', '.join(each)}")
        return lines

    def _remarks(self) -> list[str]:
        best = [f"best on validation: {self.best.model}"] * (len(self.models) > 1)
        return best + [f"{one} failed: {cause}" for one, cause in self.problems.items()]

    def _shown(self, score: float) -> str:
        if math.isnan(score):
            return "undefined"
        return f"{score:.1%}" if self.metric == "accuracy" else f"{score:#.4g}"

    def plot(self, path: PathLike) -> None:
        """Draws the scores, times, learning curves and test predictions. The name's ending sets the
        format."""
        plots.draw(self, path, self.metric in REGRESSION.metrics)
