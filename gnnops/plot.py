"""Plots of persistence diagrams, filtration curves and comparisons. They need the extra `plot`."""

import io
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnnops._extras import require
from gnnops._writing import write_file
from gnnops.data import load
from gnnops.data.files import PathLike
from gnnops.ops.persistence import Pairs


def diagram(pairs: Pairs, filtration: int = 0, ax: Any = None) -> Any:
    """Draws death against birth for one filtration, and returns the Matplotlib axes.

    A point's area grows with the number of pairs on it.
    """
    ax = ax or _new_axes()
    components, essential = pairs.diagram(0, filtration), pairs.essential[:, filtration]
    for name, marker, points in (
        ("components that end", "o", components[~essential]),
        ("essential components", "s", components[essential]),
        ("cycles", "^", pairs.diagram(1, filtration)),
    ):
        found = points.detach().to("cpu", torch.float64).numpy()
        distinct, counts = np.unique(found, axis=0, return_counts=True)
        ax.scatter(*distinct.T, s=24 * counts**0.5, marker=marker, alpha=0.7, label=name)
    ends = components.detach()[components.isfinite()]
    anchor = float(ends[0]) if len(ends) else 0.0
    ax.axline((anchor, anchor), slope=1, color="grey", linewidth=0.8, zorder=0)
    ax.set(xlabel="birth", ylabel="death")
    ax.legend()
    return ax


def class_curves(
    curves: Any,
    graphs: Any,
    y: Sequence[Any] | None = None,
    label: Hashable | None = None,
    ax: Any = None,
) -> Any:
    """Draws each class's mean curve, in a band of one standard deviation, and returns the axes.

    Args:
        curves: a fitted `FiltrationCurves`.
        y: each graph's class; by default, the graphs' own.
        label: the node label whose curve to draw; by default, the sum of all curves.
    """
    data = load(graphs)
    if y is None:
        if data.y is None or data.schema.classes is None:
            raise ValueError("the graphs have no classes, so give y")
        y = [data.schema.classes[code] for code in data.y.tolist()]
    if len(y) != len(data):
        raise ValueError(f"y must have {len(data)} classes, one a graph, not {len(y)}")
    found = curves.transform(data).reshape(len(data), -1, len(curves.thresholds_))
    if label is not None and label not in (curves.labels_ or ()):
        raise ValueError(f"label must be one of {curves.labels_}, not {label!r}")
    values = found.sum(1) if label is None else found[:, curves.labels_.index(label)]
    ax, classes = ax or _new_axes(), np.asarray(y)
    for name in np.unique(classes):
        mean, spread = values[classes == name].mean(0), values[classes == name].std(0)
        (line,) = ax.step(curves.thresholds_, mean, where="post", label=f"class {name}")
        band = curves.thresholds_, mean - spread, mean + spread
        ax.fill_between(*band, step="post", color=line.get_color(), alpha=0.15, linewidth=0)
    counted = "nodes with an edge" if label is None else f"nodes labelled {label} with an edge"
    ax.set(
        xlabel=f"edge weight ({curves.weights_})",
        ylabel="components" if curves.labels_ is None else counted,
    )
    ax.legend()
    return ax


def _new_axes() -> Any:
    return require("matplotlib.pyplot", "plot").subplots()[1]


def comparison(found: Any, path: PathLike) -> None:
    """What `training.Comparison.plot` draws."""
    figure = new_figure(path, figsize=(9, 1.4 + 0.4 * len(found.models)))
    scores, times = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    for place, row in enumerate(found.models):
        tests = np.array([run.test for run in row.runs], float)
        scores.plot(tests, np.full(len(tests), place + 0.2), "|", color="grey")
        scores.errorbar(row.mean, place, xerr=row.deviation, fmt="o", color="C0", capsize=4)
        times.bar_label(times.barh(place, row.seconds, 0.5, color="C0"), fmt="%.1f", padding=2)
    scores.set_yticks(
        range(len(found.models)), [row.model for row in found.models], parse_math=False
    )
    scores.set(
        xlabel=f"test {found.metric}: mean, deviation and each run",
        ylim=(len(found.models) - 0.4, -0.6),
    )
    scores.axvline(found.baseline.mean, color="grey", linestyle=":", label=found.baseline.model)
    scores.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    scores.grid(axis="x", alpha=0.3)
    times.set(xlabel="seconds, all runs", xmargin=0.25)
    figure.suptitle(f"{found.data}, {found.protocol}", parse_math=False)
    image = io.BytesIO()
    figure.savefig(image, format=Path(path).suffix[1:], dpi=150)
    write_file(Path(path), image.getvalue())


def new_figure(path: PathLike, **options: Any) -> Any:
    """A Matplotlib figure, if one can be saved under this name."""
    figure = require("matplotlib.figure", "plot").Figure(layout="constrained", **options)
    if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path}: the name of a plot must end in .png, .svg, .pdf or the like")
    return figure
