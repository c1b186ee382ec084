"""Many runs on one copy of a graph: their layout, and the nodes that each one marks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._limits import require_memory
from gnnops._movable import Movable
from gnnops.ops._dtypes import accumulator
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Graph, Plan, plan_groups
from gnnops.plans.simple import require_square

_MAX_ROWS = 2**31 - 2


class RunSpace(Movable):
    """The rows of a batch in which graph g is run counts[g] times, with no padding.

    Rows go node after node, each node's runs in order: a graph's block is its [n, R, ...] tensor,
    flattened. Their number depends on the data, so build the space outside compiled code.
    """

    _constants = ("k",)

    k: int | None = None
    """If `all_subsets` made these runs, its k."""

    def __init__(self, graph: Graph, counts: Tensor) -> None:
        sizes = _sizes(graph)
        counts = _checked_counts(counts, graph)
        rows, runs = torch.stack([sizes * counts.double(), counts.double()]).sum(1).tolist()
        _require_rows(rows, runs, graph.device, "lower counts")
        counts = counts.int()
        per_node = counts[graph.batching()[1]]
        self._graph = graph
        self._starts, self._run_starts = _offsets(per_node), _offsets(counts)
        self._nodes = torch.repeat_interleave(per_node, output_size=int(rows))
        self._owners = torch.repeat_interleave(counts, output_size=int(runs))

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def num_rows(self) -> int:
        return self._nodes.size(0)

    @property
    def num_runs(self) -> int:
        """The runs of all graphs together."""
        return self._owners.size(0)

    @property
    def counts(self) -> Tensor:
        """[B] int64: the runs of each graph."""
        return self._run_starts.diff().long()

    @property
    def node(self) -> Tensor:
        """[rows] int64: the node of each row."""
        return self._nodes.long()

    @property
    def run(self) -> Tensor:
        """[rows] int64: each row's run, counted within its graph."""
        return _positions(self._starts, self._nodes)

    def layout(self) -> tuple[Tensor, Tensor]:
        """Each node's first row and each row's node: int32, and not to be written to."""
        return self._starts, self._nodes

    def spread(self, x: Tensor) -> Tensor:
        """Copies each node's row to all its runs: [N, ...] → [rows, ...]."""
        return reduce_over(x, self._by_node().transposed())

    def pool_nodes(self, x: Tensor, reduce: str = "mean", weight: Tensor | None = None) -> Tensor:
        """Reduces weight * x over each node's runs: [rows, ...] → [N, ...]."""
        weight = None if weight is None else weight.to(accumulator(x.dtype))
        return reduce_over(x, self._by_node(), reduce, weight)

    def pool_graphs(self, x: Tensor, reduce: str = "mean") -> Tensor:
        """Reduces over all nodes and runs of each graph: [rows, ...] → [B, ...]."""
        ptr, batch = self._graph.batching()
        return reduce_over(x, plan_groups(self._starts[ptr], batch[self._nodes]), reduce)

    def _by_node(self) -> Plan:
        return plan_groups(self._starts, self._nodes)

    def _rows_of(self, members: Tensor) -> Tensor:
        """The row, in each run, of that node of the run's graph; `num_rows` where it is -1."""
        first = self._starts[self._graph.batching()[0]][self._owners]
        rows = first + members * self.counts[self._owners]
        rows = rows + _positions(self._run_starts, self._owners)
        return torch.where(members < 0, self.num_rows, rows)

    def __repr__(self) -> str:
        return f"RunSpace({self._graph!r}, num_runs={self.num_runs}, num_rows={self.num_rows})"


def count_subsets(sizes: Tensor, k: int) -> Tensor:
    """The number of sets of at most k out of sizes[g] nodes, in float64, as it may be huge."""
    return _log_binomials(sizes, min(k, _largest(sizes))).exp().sum(1).round()


def all_subsets(graph: Graph, k: int) -> tuple[RunSpace, Tensor]:
    """One run for each set of at most k nodes of each graph, and its marks, bool [rows].

    Run 0 marks nothing. The sets rise as the binary numbers in which node v is bit v.
    """
    sizes = _sizes(graph)
    counts, largest = count_subsets(sizes, k), _largest(sizes)
    advice = f"lower k from {k}, or sample runs with gnnops.runs.sample_subsets"
    _require_rows(float((sizes * counts).sum()), float(counts.sum()), graph.device, advice)
    runs = RunSpace(graph, counts.long())
    runs.k = k
    marks = torch.zeros(runs.num_rows + 1, dtype=torch.bool, device=graph.device)
    rank = _positions(runs._run_starts, runs._owners)
    nodes = torch.arange(largest + 1, device=graph.device)
    for left in range(min(k, largest), 0, -1):
        # Before the sets whose last node is v come all those of the first v nodes.
        before = count_subsets(nodes, left).long()
        last = torch.searchsorted(before, rank, right=True) - 1
        marks[runs._rows_of(last)] = True
        rank = (rank - before[last]).clamp(min=0)
    return runs, marks[:-1]


def sample_subsets(runs: RunSpace, k: int, generator: torch.Generator | None = None) -> Tensor:
    """Marks, bool [rows]: each run draws one of the sets of at most k nodes, all equally likely.

    The draws come from `generator`, or else PyTorch's global one.
    """
    sizes = _sizes(runs.graph)
    chances = _log_binomials(sizes, k).softmax(1).cumsum(1)[runs._owners, :-1]
    draws = _uniform((k + 1, runs.num_runs), torch.float64, runs, generator)
    nodes = sizes[runs._owners]
    wanted = (draws[k, :, None] >= chances).sum(1).minimum(nodes)
    marks = torch.zeros(runs.num_rows + 1, dtype=torch.bool, device=runs.graph.device)
    for step in range(k):  # Floyd's method: draw up to `last`, and take `last` on a repeat
        last = torch.where(step < wanted, nodes - wanted + step, -1)
        drawn = (draws[step] * (last + 1)).long().minimum(last)
        drawn = torch.where(marks[runs._rows_of(drawn)], last, drawn)
        marks = marks.index_fill(0, runs._rows_of(drawn), True)
    return marks[:-1]


def independent_marks(
    runs: RunSpace, p: float | Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """Marks, bool [rows]: each node in each run with probability p, a number or a 0-d tensor."""
    if not isinstance(p, Tensor) and not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    return _uniform((runs.num_rows,), torch.float32, runs, generator) < p


def _uniform(
    shape: tuple[int, ...], dtype: torch.dtype, runs: RunSpace, generator: torch.Generator | None
) -> Tensor:
    device = runs.graph.device
    if generator is None:
        return torch.rand(shape, dtype=dtype, device=device)
    return torch.rand(shape, generator=generator, dtype=dtype, device=generator.device).to(device)


def _log_binomials(sizes: Tensor, k: int) -> Tensor:
    """[B, k + 1]: the logarithm of sizes[g] choose j."""
    if k < 0:
        raise ValueError(f"k must not be negative, but is {k}")
    steps = torch.arange(k, dtype=torch.float64, device=sizes.device)
    ratios = (sizes[:, None] - steps).clamp(min=0) / (steps + 1)
    return F.pad(ratios.log().cumsum(1), (1, 0))


def _sizes(graph: Graph) -> Tensor:
    require_square(graph)
    return graph.ptr.diff()


def _largest(sizes: Tensor) -> int:
    return int(sizes.max()) if len(sizes) else 0


def _checked_counts(counts: Tensor, graph: Graph) -> Tensor:
    counts = torch.as_tensor(counts, device=graph.device)
    if counts.shape != (graph.num_graphs,):
        raise ValueError(
            f"counts must have shape [{graph.num_graphs}], one a graph, not {list(counts.shape)}"
        )
    if len(counts) and counts.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"counts must be int64 or int32, not {counts.dtype}")
    if (counts < 0).any():
        raise ValueError(f"counts must not be negative, but holds {int(counts.min())}")
    return counts


def _require_rows(rows: float, runs: float, device: torch.device, advice: str) -> None:
    what = f"{runs:,.0f} runs, which are {rows:,.0f} rows,"
    needed = 5 * rows + 4 * runs  # the layout and one set of marks
    require_memory(needed, what, device, advice)
    if max(rows, runs) > _MAX_ROWS:
        raise MemoryError(f"{what} pass the limit of {_MAX_ROWS:,} rows; {advice}")


def _offsets(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))


def _positions(offsets: Tensor, groups: Tensor) -> Tensor:
    """The place of each item in its group."""
    return torch.arange(groups.size(0), device=groups.device) - offsets[groups]
