"""The outcome of a comparison, as a table, as JSON and as a plot."""

import dataclasses
import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gnnops._extras import require
from gnnops.data.files import PathLike
from gnnops.training.storage import as_json, write_file


@dataclass(frozen=True)
class Run:
    """One model on one split. `memory` is in bytes, and `scores` has every metric on test."""

    validation: float
    test: float
    scores: dict[str, float]
    seconds: float
    memory: int
    parameters: int | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """The mean and sample deviation of the test scores, the total time, and the highest peak."""

    model: str
    options: dict[str, Any]
    mean: float
    deviation: float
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
        return Summary(
            model,
            options,
            mean,
            deviation,
            seconds,
            memory,
            runs[0].parameters,
            runs,
        )


@dataclass(frozen=True)
class Comparison:
    """`sizes` are those of the first split. `problems` says why each model that failed did."""

    data: str
    task: str
    metric: str
    protocol: str
    sizes: dict[str, int]
    seed: int
    device: str
    processes: int
    models: list[Summary]
    problems: dict[str, str]
    notes: list[str]

    def to_json(self) -> str:
        return as_json(dataclasses.asdict(self))

    def __str__(self) -> str:
        sizes = ", ".join(f"{count:,} {part}" for part, count in self.sizes.items())
        correlated = any("correlation" in row.runs[0].details for row in self.models)
        header = ["model", f"test {self.metric}", "validation", "time", "memory", "parameters"]
        rows = [header + ["layer correlation"] * correlated]
        for row in self.models:
            correlations = np.array([run.details.get("correlation") for run in row.runs], float)
            cells = [
                row.model,
                self._shown(row.mean)
                + (f" ± {self._shown(row.deviation)}" if row.runs[1:] else ""),
                self._shown(float(np.mean([run.validation for run in row.runs]))),
                f"{row.seconds:,.1f} s",
                f"{row.memory / 1e6:,.0f} MB",
                "-" if row.parameters is None else f"{row.parameters:,}",
                f"{correlations.mean():.3f}".replace("nan", "-"),
            ]
            rows.append(cells[: len(rows[0])])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        failed = [f"{model} failed: {cause}" for model, cause in self.problems.items()]
        return "\n".join(
            [
                f"{self.data}, {self.protocol} ({sizes} {self.task}s), on {self.device}",
                *lines,
                *failed,
            ]
        )

    def _shown(self, score: float) -> str:
        if math.isnan(score):
            return "undefined"
        return f"{score:.1%}" if self.metric == "accuracy" else f"{score:#.4g}"

    def plot(self, path: PathLike) -> None:
        """Draws each model's scores beside its time. The name's ending sets the format."""
        figure = new_figure(path, figsize=(9, 1.4 + 0.4 * len(self.models)))
        scores, times = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
        for place, row in enumerate(self.models):
            tests = np.array([run.test for run in row.runs], float)
            scores.plot(tests, np.full(len(tests), place + 0.2), "|", color="grey")
            scores.errorbar(row.mean, place, xerr=row.deviation, fmt="o", color="C0", capsize=4)
            times.bar_label(times.barh(place, row.seconds, 0.5, color="C0"), fmt="%.1f", padding=2)
        scores.set_yticks(
            range(len(self.models)), [row.model for row in self.models], parse_math=False
        )
        scores.set(
            xlabel=f"test {self.metric}: mean, deviation and each run",
            ylim=(len(self.models) - 0.4, -0.6),
        )
        scores.grid(axis="x", alpha=0.3)
        times.set(xlabel="seconds, all runs", xmargin=0.25)
        figure.suptitle(f"{self.data}, {self.protocol}", parse_math=False)
        image = io.BytesIO()
        figure.savefig(image, format=Path(path).suffix[1:], dpi=150)
        write_file(Path(path), image.getvalue())


def new_figure(path: PathLike, **options: Any) -> Any:
    """A Matplotlib figure, if one can be saved under this name."""
    figure = require("matplotlib.figure", "plot").Figure(layout="constrained", **options)
    if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path}: the name of a plot must end in .png, .svg, .pdf or the like")
    return figure
