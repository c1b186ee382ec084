"""Packed data sets, their readers and generators, and the loader."""

from gnnops.data import generators
from gnnops.data.batch import Batch
from gnnops.data.conform import with_random_features, without_attributes
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.formats.downloads import KNOWN_GRAPHS, KNOWN_SETS
from gnnops.data.formats.packed import save
from gnnops.data.formats.smiles import scaffolds
from gnnops.data.loader import Loader
from gnnops.data.pack import join
from gnnops.data.request import TARGET_KINDS
from gnnops.data.schema import Origin, Schema
from gnnops.data.sources import GENERATORS, ROLES, load, load_graph, load_pairs

__all__ = [
    "GENERATORS",
    "KNOWN_GRAPHS",
    "KNOWN_SETS",
    "ROLES",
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
    "save",
    "scaffolds",
    "with_random_features",
    "without_attributes",
]
