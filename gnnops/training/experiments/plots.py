"""The plot of a comparison."""

from typing import Any

import numpy as np

from gnnops import plot
from gnnops.data.files import PathLike


def draw(found: Any, path: PathLike, regression: bool) -> None:
    """Each model's scores and time, above the learning curves and the test predictions."""
    top = 1.1 + 0.45 * len(found.models)
    figure = plot.new_figure(path, figsize=(10, top + 4))
    above, below = figure.subfigures(2, height_ratios=(top, 3.7))
    _scores(found, *above.subplots(1, 2, sharey=True, width_ratios=(2.5, 1)))
    curves, tested = below.subplots(1, 2)
    _curves(found, curves)
    (_parity if regression else _roc)(found, tested)
    figure.suptitle(f"{found.data}, {found.protocol}", parse_math=False)
    plot.save(figure, path)


def _scores(found: Any, scores: Any, times: Any) -> None:
    for place, row in enumerate(found.models):
        tests, colour = np.array([run.test for run in row.runs], float), f"C{place}"
        scores.plot(tests, np.full(len(tests), place + 0.28), "|", color="grey")
        scores.errorbar(row.mean, place, xerr=row.deviation, fmt="o", color=colour, capsize=4)
        scores.plot(row.validation, place - 0.25, "D", color=colour, fillstyle="none")
        times.bar_label(times.barh(place, row.seconds, 0.5, color=colour), fmt="%.1f", padding=2)
    scores.plot([], "o", color="grey", label="test: mean, deviation and each run")
    scores.plot([], "D", color="grey", fillstyle="none", label="validation")
    scores.axvline(found.baseline.mean, color="grey", linestyle=":", label=found.baseline.model)
    scores.set_yticks(
        range(len(found.models)), [row.model for row in found.models], parse_math=False
    )
    scores.set(xlabel=found.metric, ylim=(len(found.models) - 0.4, -0.6))
    scores.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, ncols=3, fontsize="small")
    scores.grid(axis="x", alpha=0.3)
    times.set(xlabel="seconds, all runs", xmargin=0.25)


def _curves(found: Any, ax: Any) -> None:
    """A line for each run, in its model's colour, with a dot at the epoch that was kept."""
    for place, row in enumerate(found.models):
        for run in (run for run in row.runs if run.details.get("history")):
            scores = np.array([epoch["validation"] for epoch in run.details["history"]], float)
            faint, best = max(len(row.runs) ** -0.5, 0.3), run.details["best_epoch"]
            ax.plot(np.arange(len(scores)) + 1, scores, color=f"C{place}", alpha=faint, linewidth=1)
            ax.plot(best, scores[best - 1], "o", color=f"C{place}", markersize=4)
        if not row.runs[0].details.get("history"):
            ax.axhline(row.validation, color=f"C{place}", linestyle="--", linewidth=1)
    ax.axhline(found.baseline.validation, color="grey", linestyle=":")
    ax.set(xlabel="epoch", ylabel=f"validation {found.metric}", title="learning curves")
    ax.xaxis.get_major_locator().set_params(integer=True)


def _pooled(row: Any) -> Any:
    return np.concatenate([np.array(run.points or [[], []], float) for run in row.runs], 1)


def _parity(found: Any, ax: Any) -> None:
    true, predicted = _pooled(best := found.best)
    colour = f"C{[row.model for row in found.models].index(best.model)}"
    ax.scatter(true, predicted, 8, colour, alpha=min(max(300 / max(len(true), 1), 0.15), 0.7), lw=0)
    ax.axline((anchor := np.mean(true) if len(true) else 0, anchor), slope=1, color="grey", lw=0.8)
    ax.set(xlabel="true", ylabel="predicted")
    ax.set_title(f"test predictions of {best.model}", parse_math=False)


def _roc(found: Any, ax: Any) -> None:
    for place, row in enumerate(found.models):
        true, predicted = _pooled(row)
        ranks = np.unique(-predicted, return_inverse=True)[1]  # equal scores make one step
        counts = (np.bincount(ranks, side, 1).cumsum() for side in (1 - true, true))
        ax.plot(*(np.append(0, own / max(own[-1], 1)) for own in counts), color=f"C{place}")
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    ax.set(xlabel="false positive rate", ylabel="true positive rate", title="ROC on test")
