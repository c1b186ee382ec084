"""Layers: parameters, and one or two op calls each."""

from gnnops.nn.autobahn import AutobahnLayer, GroupConv, PathConv
from gnnops.nn.dense import MLP, BatchNorm, Encoder
from gnnops.nn.graphsnn import GraphSNNConv
from gnnops.nn.marked import DropConv, MarkedConv
from gnnops.nn.pairs import PairConv, PairEncoder
from gnnops.nn.seed_pool import SeedPool
from gnnops.nn.topology import TOGL, FiltrationReadout
from gnnops.nn.tuples import CountingTupleConv, PPGNBlock, TupleConv, TupleEncoder
from gnnops.ops.consistency import consistency_loss, layer_correlation
from gnnops.pyg.layers.attention import GATConv, GATv2Conv, TransformerConv
from gnnops.pyg.layers.convolution import GCNConv, GraphConv, SAGEConv
from gnnops.pyg.layers.gated import ResGatedGraphConv
from gnnops.pyg.layers.gin import GINConv, GINEConv
from gnnops.pyg.layers.linear import Linear
from gnnops.pyg.layers.pna import PNAConv

__all__ = [
    "MLP",
    "TOGL",
    "AutobahnLayer",
    "BatchNorm",
    "CountingTupleConv",
    "DropConv",
    "Encoder",
    "FiltrationReadout",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "GraphSNNConv",
    "GroupConv",
    "Linear",
    "MarkedConv",
    "PNAConv",
    "PPGNBlock",
    "PairConv",
    "PairEncoder",
    "PathConv",
    "ResGatedGraphConv",
    "SAGEConv",
    "SeedPool",
    "TransformerConv",
    "TupleConv",
    "TupleEncoder",
    "consistency_loss",
    "layer_correlation",
]
