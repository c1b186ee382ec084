"""Packed data sets, their readers and generators, and the loader."""

from gnnops.data import generators
from gnnops.data.batch import Batch
from gnnops.data.dataset import Dataset, Origin, Schema
from gnnops.data.downloads import KNOWN_GRAPHS, KNOWN_SETS
from gnnops.data.errors import DataError
from gnnops.data.features import with_random_features, without_attributes
from gnnops.data.join import join
from gnnops.data.loader import Loader
from gnnops.data.nodes import load_graph
from gnnops.data.pairs import load_pairs
from gnnops.data.request import TARGET_KINDS
from gnnops.data.smiles import scaffolds
from gnnops.data.sources import GENERATORS, load

__all__ = [
    "GENERATORS",
    "KNOWN_GRAPHS",
    "KNOWN_SETS",
    "TARGET_KINDS",
    "Batch",
    "DataError",
    "Dataset",
    "Loader",
    "Origin",
    "Schema",
    "generators",
    "join",
    "load",
    "load_graph",
    "load_pairs",
    "scaffolds",
    "with_random_features",
    "without_attributes",
]
