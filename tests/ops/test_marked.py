import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnops
from tests import references
from tests.graphs import Edges, random_batch, random_edges
from tests.promises import (
    DTYPES,
    Case,
    Promises,
    assert_agree,
    assert_matches_reference,
    assert_same_bits,
    values,
    with_gradients,
)

REDUCTIONS = ["sum", "mean", "max", "min"]
INF = float("inf")


def on_copies(x, edges, marks, counts, add_self=False, edge_weight=None, edge_attr=None, **options):
    """(marked, unmarked) from a copy of each edge for each run. x has flat rows, and `counts`
    holds the runs of each source and of each target."""
    starts = [[sum(side[:node]) for node in range(len(side) + 1)] for side in counts]
    copies = [
        (starts[0][u] + run, starts[1][v] + run, edge)
        for edge, (u, v) in enumerate(edges.index.T.tolist())
        for run in range(counts[0][u])
    ]
    copies = torch.tensor(copies, dtype=torch.long).view(-1, 3).T
    sides = []
    for side in (copies[:, marks[copies[0]]], copies[:, ~marks[copies[0]]]):
        sides.append(
            references.aggregate(
                x,
                Edges(side[:2], starts[0][-1], starts[1][-1]),
                edge_weight=None if edge_weight is None else edge_weight[side[2]],
                edge_attr=None if edge_attr is None else edge_attr[side[2]],
                **options,
            )
        )
    return sides[0], sides[1] + x if add_self else sides[1]


def marked_case(edges, runs, width, weight=False, attr=False, drop=False, share=0.4, **options):
    """`runs` is a number, or for a RunSpace a list with one for each graph."""
    structure = edges.graph()
    if isinstance(runs, int):
        counts = [runs] * edges.sources, [runs] * edges.targets
        rows, out_rows = (edges.sources, runs), (edges.targets, runs)
    else:
        per_graph = torch.tensor(runs, dtype=torch.long)
        structure = gnnops.RunSpace(structure, per_graph)
        counts = [per_graph.repeat_interleave(edges.ptr.diff()).tolist()] * 2
        rows = out_rows = (sum(counts[0]),)
    marks, inputs = torch.rand(rows) < share, {"x": values(*rows, width)}
    if weight:
        inputs["edge_weight"] = values(edges.index.size(1))
    if attr:
        inputs["edge_attr"] = values(edges.index.size(1), width)
    op = gnnops.dropped_aggregate if drop else gnnops.marked_aggregate

    def reference(x, **shared):
        x = x.flatten(0, -2)
        sides = on_copies(x, edges, marks.flatten(), counts, **shared, **options)
        return [side.view(*out_rows, width) for side in sides[drop:]]

    return Case(
        lambda given, x, **shared: op(x, *given, **shared, **options),
        reference,
        (structure, marks),
        inputs,
    )


class TestMarkedAggregate(Promises):
    variants = {
        "sum": {},
        "mean-ragged": {"reduce": "mean", "ragged": True, "add_self": True},
        "mean-bipartite": {"reduce": "mean", "bipartite": True, "weight": True},
        "gine-ragged": {"ragged": True, "attr": True, "activation": "relu", "add_self": True},
        "max-all": {
            "reduce": "max",
            "weight": True,
            "attr": True,
            "combine": "mul",
            "activation": "relu",
        },
        "min-ragged": {"reduce": "min", "ragged": True},
        "drop": {"drop": True, "ragged": True, "add_self": True},
        "drop-max": {"drop": True, "reduce": "max", "weight": True},
    }
    traced = ["gine-ragged", "max-all", "drop"]

    def case(self, size, width, ragged=False, bipartite=False, **variant):
        if ragged and size == "large":
            return marked_case(random_batch([12, 1, 0, 9], 40), [7, 3, 2, 12], width, **variant)
        if ragged:
            sizes, counts = [4, 3, 0, 2, 1, 3][: 2 * size], [2, 3, 2, 5, 6, 0][: 2 * size]
            return marked_case(random_batch(sizes), counts, width, **variant)
        if size == "large":
            edges = random_edges(30, 25 if bipartite else 30, 1500, hubs=True)
            return marked_case(edges, 5, width, **variant)
        edges = random_edges(3 * size + 2 + bipartite, 3 * size + 2, 11 * size)
        return marked_case(edges if size else random_edges(0, 0, 0), size + 2, width, **variant)


@pytest.mark.kernel
@given(
    sizes=st.lists(st.integers(0, 6), min_size=1, max_size=3),
    ragged=st.booleans(),
    width=st.integers(1, 150),
    share=st.sampled_from([0, 0.1, 0.5, 1]),
    reduce=st.sampled_from(REDUCTIONS),
    combine=st.sampled_from(["add", "mul"]),
    activation=st.sampled_from([None, "relu"]),
    weight=st.booleans(),
    attr=st.booleans(),
    drop=st.booleans(),
    add_self=st.booleans(),
    dtype=st.sampled_from(DTYPES),
)
def test_any_combination_of_options(device, sizes, ragged, width, dtype, **options):
    runs = torch.randint(10, (len(sizes),)).tolist()
    case = marked_case(random_batch(sizes), runs if ragged else runs[0], width, **options)
    assert_matches_reference(case, device, dtype)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_only_one_side_is_used(reduce, side, create_graph):
    case = marked_case(random_edges(5, 5, 20), 3, 4, weight=True, add_self=True, reduce=reduce)
    found = with_gradients(lambda **inputs: case.run(**inputs)[side], case.inputs, create_graph)
    expected = with_gradients(lambda **inputs: case.reference(**inputs)[side], case.inputs)
    assert_agree(found, expected, torch.float64)


def into_first(messages, marks, reduce, device, dtype=torch.float32):
    """Sends `messages` to one node in one run. Returns both sides and their sum's gradient."""
    x = torch.tensor(messages, dtype=dtype, device=device)[:, None].requires_grad_()
    sources = torch.arange(len(x), device=device)
    graph = gnnops.Graph(torch.stack([sources, 0 * sources]), (len(x), 1))
    marks = torch.tensor(marks, device=device).bool()[:, None]
    sides = torch.cat(gnnops.marked_aggregate(x, graph, marks, reduce)).flatten()
    return sides.tolist(), torch.autograd.grad(sides.sum(), x)[0].flatten().tolist()


@pytest.mark.kernel
class TestAwkwardValues:
    def test_each_mean_has_its_own_count(self, device):
        assert into_first([3, 6, 8], [0, 1, 1], "mean", device) == ([7, 3], [1, 0.5, 0.5])

    def test_an_empty_side_is_zero(self, device):
        assert into_first([-3, -1], [0, 0], "max", device) == ([0, -1], [0, 1])

    @pytest.mark.parametrize("value", [2, INF, -INF])
    @pytest.mark.parametrize("reduce", ["max", "min"])
    def test_a_tie_goes_to_the_first_edge_of_its_side(self, reduce, value, device):
        assert into_first([value] * 4, [0, 0, 1, 1], reduce, device) == ([value] * 2, [1, 0, 1, 0])

    @pytest.mark.parametrize("reduce", REDUCTIONS)
    def test_nan_stays_on_its_side(self, reduce, device):
        assert str(into_first([float("nan"), 1], [1, 0], reduce, device)[0]) == "[nan, 1.0]"

    def test_half_types_accumulate_in_float32(self, device):
        ones, marks = [1] * 2000, [0, 1] * 1000
        assert into_first(ones, marks, "sum", device, torch.bfloat16)[0] == [1000, 1000]
        assert into_first(ones, marks, "mean", device, torch.bfloat16)[0] == [1, 1]


def test_over_two_billion_elements(device):
    nodes = 2**22 + 1
    x = torch.empty(
        nodes, 2, 256, dtype=torch.bfloat16, device=device
    )  # untouched, so not resident
    x[-1] = torch.arange(256)
    marks = torch.tensor([True, False], device=device).expand(nodes, 2)
    graph = gnnops.Graph(torch.tensor([[nodes - 1], [0]], device=device), (nodes, 1))
    marked, unmarked = gnnops.marked_aggregate(x, graph, marks)
    assert marked[0, 0].tolist() == unmarked[0, 1].tolist() == list(range(256))


def test_a_plain_edge_index_and_trailing_dimensions():
    edges, x, marks = random_edges(5, 5, 13), values(5, 3, 2, 4), torch.rand(5, 3) < 0.5
    marked, _ = gnnops.marked_aggregate(x, edges.index, marks)
    assert_same_bits(marked, references.aggregate(x * marks[..., None, None], edges))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"marks": torch.zeros(7, 2)}, "marks must be bool, not float32"),
        ({"marks": torch.zeros(7, 3).bool()}, r"marks must have shape \[7, 2\], not \[7, 3\]"),
        ({"x": torch.ones(7)}, r"x must have shape \[nodes, runs, ...\]"),
        ({"edge_attr": torch.ones(13, 2, 3)}, r"edge_attr must have shape \[13, 3\]"),
        ({"add_self": True}, "add_self needs as many sources as targets"),
        ({"reduce": "median"}, "reduce must be"),
    ],
)
def test_bad_arguments(options, message):
    arguments = {"x": torch.ones(7, 2, 3), "marks": torch.zeros(7, 2).bool()} | options
    with pytest.raises(ValueError, match=message):
        gnnops.marked_aggregate(graph=random_edges(7, 5, 13).graph(), **arguments)


def test_a_result_too_large_is_refused_with_its_size():
    graph = gnnops.Graph(torch.empty(2, 0, dtype=torch.long), (1, 2**20))
    with pytest.raises(MemoryError, match=r"would need 8\.0 TiB"):
        gnnops.marked_aggregate(torch.ones(1, 2**10, 2**10), graph, torch.ones(1, 2**10).bool())
