"""Splitting, fitting, comparing, saving and predicting."""

from gnnops.training.experiments.comparison import compare
from gnnops.training.experiments.report import Comparison
from gnnops.training.experiments.separation import train_apart
from gnnops.training.graphs import calibrate, embed_layers, evaluate, fit, predict
from gnnops.training.links import LinkSplit, fit_links, link_split, predict_links
from gnnops.training.loop import Loop, Result
from gnnops.training.nodes import fit_nodes, predict_nodes
from gnnops.training.predictions import Predictions, predictions
from gnnops.training.splits import (
    Split,
    given_split,
    kfold_splits,
    make_splits,
    random_split,
    scaffold_split,
)
from gnnops.training.store.checkpoints import Epoch
from gnnops.training.store.models import load, load_all, save

__all__ = [
    "Comparison",
    "Epoch",
    "LinkSplit",
    "Loop",
    "Predictions",
    "Result",
    "Split",
    "calibrate",
    "compare",
    "embed_layers",
    "evaluate",
    "fit",
    "fit_links",
    "fit_nodes",
    "given_split",
    "kfold_splits",
    "link_split",
    "load",
    "load_all",
    "make_splits",
    "predict",
    "predict_links",
    "predict_nodes",
    "predictions",
    "random_split",
    "save",
    "scaffold_split",
    "train_apart",
]
