"""Plots of persistence diagrams and filtration curves. They need the extra `plot`."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnnops._extras import require
from gnnops._writing import writing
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


def save(figure: Any, path: PathLike) -> None:
    with writing(Path(path)) as file:
        figure.savefig(file, format=Path(path).suffix[1:], dpi=150)


def new_figure(path: PathLike, **options: Any) -> Any:
    """A Matplotlib figure, if one can be saved under this name."""
    figure = require("matplotlib.figure", "plot").Figure(layout="constrained", **options)
    if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path}: the name of a plot must end in .png, .svg, .pdf or the like")
    return figure
