"""Scores of outputs [n, T] against targets [n, T] with NaN for none. Columns count equally."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Metric = Callable[[Tensor, Tensor], float]


def _by_column(score: Callable[[Tensor, Tensor], Tensor]) -> Metric:
    """The mean over the columns that have a score, or NaN if none has."""

    def metric(outputs: Tensor, y: Tensor) -> float:
        columns = zip(outputs.double().T, y.double().T, ~y.isnan().T, strict=True)
        scores = [score(found[known], wanted[known]) for found, wanted, known in columns]
        return math.nan if outputs.isnan().any() else float(torch.stack(scores).nanmean())

    return metric


@_by_column
def roc_auc(scores: Tensor, y: Tensor) -> Tensor:
    """The chance that a positive scores above a negative, a tie counting as half."""
    positives, negatives = scores[y == 1], scores[y == 0].sort().values
    below, not_above = (torch.searchsorted(negatives, positives, right=s) for s in (False, True))
    return (below + not_above).double().mean() / (2 * len(negatives))


@_by_column
def average_precision(scores: Tensor, y: Tensor) -> Tensor:
    """The mean, over the positives, of the precision among all that score at least as high."""
    positives, everything = scores[y == 1].sort().values, scores.sort().values
    hits, chosen = (len(s) - torch.searchsorted(s, positives) for s in (positives, everything))
    return (hits.double() / chosen).mean() if (y == 0).any() else scores.new_tensor(math.nan)


@_by_column
def sign_accuracy(scores: Tensor, y: Tensor) -> Tensor:
    return ((scores > 0) == y).double().mean()


@_by_column
def mean_absolute_error(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs - y).abs().mean()


@_by_column
def root_mean_square_error(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs - y).square().mean().sqrt()


def class_accuracy(scores: Tensor, y: Tensor) -> float:
    """For classes y [n], with -1 for none."""
    return float((scores.argmax(1) == y)[y >= 0].double().mean())


def against_the_rest(metric: Metric, positive: int = 1) -> Metric:
    """`metric` for classes y [n]: of the positive of two, or the mean of each against the rest."""

    def for_classes(scores: Tensor, y: Tensor) -> float:
        scores, y = scores[y >= 0].double(), y[y >= 0]
        members = y[:, None] == torch.arange(scores.size(1), device=y.device)
        if scores.size(1) == 2:  # unlike a probability, the margin does not saturate into ties
            return metric(scores.diff() * (2 * positive - 1), members[:, [positive]])
        return metric(scores.log_softmax(1), members)

    return for_classes
