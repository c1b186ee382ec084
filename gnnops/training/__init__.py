"""Splitting, fitting, comparing, saving and predicting."""

from gnnops.training.experiments.comparison import compare
from gnnops.training.experiments.report import Comparison
from gnnops.training.experiments.separation import train_apart
from gnnops.training.graphs import calibrate, embed_layers, evaluate, fit, predict
from gnnops.training.inference.chunks import predictions_in_chunks
from gnnops.training.inference.drawing import draw_explanation
from gnnops.training.inference.explaining import explain
from gnnops.training.inference.predictions import embeddings, predictions
from gnnops.training.inference.table import Predictions
from gnnops.training.links import LinkSplit, fit_links, link_split, predict_links
from gnnops.training.loop import Loop, Result
from gnnops.training.nodes import fit_nodes, predict_nodes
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
from gnnops.training.transfer import start_from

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
    "draw_explanation",
    "embed_layers",
    "embeddings",
    "evaluate",
    "explain",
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
    "predictions_in_chunks",
    "random_split",
    "save",
    "scaffold_split",
    "start_from",
    "train_apart",
]
