"""Graph kernels as scikit-learn transformers. They take NetworkX graphs or a data set."""
# ruff: noqa: E402

from gnnops._extras import require

require("sklearn", "kernels")

from gnnops.graph_kernels.consistency import monotonic_decrease, order_consistency
from gnnops.graph_kernels.counting import Graphlet, ShortestPath
from gnnops.graph_kernels.filtration_curves import FiltrationCurves
from gnnops.graph_kernels.gromov import FusedGromovWasserstein
from gnnops.graph_kernels.hashing import HashGraph
from gnnops.graph_kernels.laplacian import MultiscaleLaplacian
from gnnops.graph_kernels.matching import SubgraphMatching
from gnnops.graph_kernels.persistent_wl import PersistentWL
from gnnops.graph_kernels.pyramid import PyramidMatch
from gnnops.graph_kernels.refining import OptimalAssignment, WassersteinWL, WeisfeilerLehman
from gnnops.graph_kernels.returns import ReturnProbability
from gnnops.graph_kernels.tangent import NeuralTangent

__all__ = [
    "FiltrationCurves",
    "FusedGromovWasserstein",
    "Graphlet",
    "HashGraph",
    "MultiscaleLaplacian",
    "NeuralTangent",
    "OptimalAssignment",
    "PersistentWL",
    "PyramidMatch",
    "ReturnProbability",
    "ShortestPath",
    "SubgraphMatching",
    "WassersteinWL",
    "WeisfeilerLehman",
    "monotonic_decrease",
    "order_consistency",
]
