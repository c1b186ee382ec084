import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnops
from tests import references
from tests.graphs import random_edges
from tests.promises import (
    DTYPES,
    Case,
    Promises,
    assert_matches_reference,
    assert_same_bits,
    values,
    with_gradients,
)

REDUCTIONS = ["sum", "mean", "max", "min"]
MESSAGES = {
    "plain": {},
    "weighted": {"weight": True, "own": "one"},
    "bipartite": {"weight": True, "bipartite": True},
    "relu": {"activation": "relu"},
    "gine": {"attr": True, "activation": "relu", "own": "one"},
    "product": {"attr": True, "combine": "mul", "weight": True},
    "all": {"attr": True, "combine": "mul", "activation": "relu", "weight": True, "own": "each"},
}
NAN, INF = float("nan"), float("inf")


def edges_of(size, bipartite=False):
    if size == "large":
        return random_edges(70, 50 if bipartite else 70, 5000, hubs=True)
    return random_edges(5 * size + 2 * bipartite, 5 * size, 13 * size)


def aggregate_case(edges, width, weight=False, attr=False, own=None, **options):
    count = edges.index.size(1)
    inputs = {"x": values(edges.sources, width)}
    if weight:
        inputs["edge_weight"] = values(count)
    if attr:
        inputs["edge_attr"] = values(count, width)
    if own:
        inputs["self_weight"] = values(1 if own == "one" else edges.targets)
    return Case(
        lambda graph, **inputs: gnnops.aggregate(graph=graph, **inputs, **options),
        lambda **inputs: references.aggregate(edges=edges, **inputs, **options),
        edges.graph(),
        inputs,
    )


class TestAggregate(Promises):
    variants = {
        f"{reduce}-{name}": {"reduce": reduce, **message}
        for reduce, (name, message) in itertools.product(REDUCTIONS, MESSAGES.items())
    }
    traced = ["sum-plain", "mean-bipartite", "sum-gine", "max-all"]

    def case(self, size, width, bipartite=False, **variant):
        return aggregate_case(edges_of(size, bipartite), width, **variant)


class TestEdgeDot(Promises):
    def case(self, size, width):
        edges = edges_of(size, bipartite=True)
        return Case(
            lambda graph, source, target: gnnops.edge_dot(source, target, graph),
            lambda source, target: (source[edges.index[0]] * target[edges.index[1]]).sum(1),
            edges.graph(),
            {"source": values(edges.sources, width), "target": values(edges.targets, width)},
        )


@pytest.mark.kernel
@given(
    nodes=st.integers(1, 30),
    edges=st.integers(0, 700),
    width=st.integers(1, 300),
    reduce=st.sampled_from(REDUCTIONS),
    combine=st.sampled_from(["add", "mul"]),
    activation=st.sampled_from([None, "relu"]),
    weight=st.booleans(),
    attr=st.booleans(),
    own=st.sampled_from([None, "one", "each"]),
    dtype=st.sampled_from(DTYPES),
)
def test_any_combination_of_options(device, nodes, edges, width, dtype, **options):
    case = aggregate_case(random_edges(nodes, nodes, edges), width, **options)
    assert_matches_reference(case, device, dtype)


@pytest.mark.kernel
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_rows_that_end_at_every_side_of_a_split(reduce, device):
    degrees = torch.tensor([255, 256, 0, 257, 512, 1, 1023, 1024, 0, 1025, 2048, 2049])
    targets = torch.repeat_interleave(degrees)
    edges = random_edges(12, 12, len(targets))
    edges.index[1] = targets[torch.randperm(len(targets))]
    assert_matches_reference(aggregate_case(edges, 4, weight=True, reduce=reduce), device)


@pytest.mark.kernel
def test_rows_wider_than_a_block(device):
    case = aggregate_case(edges_of(1), 1031, weight=True, reduce="max")
    assert_matches_reference(case, device, torch.float32)


def into_first(messages, reduce, device, dtype=torch.float32, targets=1, sources=None):
    """Sends `messages` to node 0, and returns the output and the gradient of its sum."""
    x = torch.tensor(messages, dtype=dtype, device=device, requires_grad=True)
    sources = torch.arange(len(x)) if sources is None else torch.tensor(sources)
    index = torch.stack([sources, torch.zeros_like(sources)]).to(device)
    out = gnnops.aggregate(x, gnnops.Graph(index, (len(x), targets)), reduce)
    return out.tolist(), torch.autograd.grad(out.sum(), x)[0].tolist()


@pytest.mark.kernel
class TestAwkwardValues:
    def test_empty_and_negative_groups(self, device):
        assert into_first([-3, -1], "max", device, targets=2) == ([-1, 0], [0, 1])

    @pytest.mark.parametrize("reduce", ["max", "min"])
    def test_a_tie_goes_to_the_first_edge(self, reduce, device):
        assert into_first([2, 2], reduce, device) == ([2], [1, 0])
        assert into_first([2, 2], reduce, device, sources=[1, 0]) == ([2], [0, 1])
        assert into_first([2, 2], reduce, device, sources=[0, 0, 1]) == ([2], [1, 0])

    def test_infinity_can_win(self, device):
        assert into_first([-INF, -INF], "max", device) == ([-INF], [1, 0])
        assert into_first([INF, INF], "min", device) == ([INF], [1, 0])

    @pytest.mark.parametrize("reduce", REDUCTIONS)
    def test_nan_in_either_order(self, reduce, device):
        for messages in ([NAN, 1], [1, NAN]):
            assert str(into_first(messages, reduce, device)[0]) == "[nan]"

    def test_half_types_accumulate_in_float32(self, device):
        assert into_first([1] * 1000, "sum", device, torch.bfloat16)[0] == [1000]
        assert into_first([1] * 1000, "mean", device, torch.bfloat16)[0] == [1]
        assert into_first([60000] * 3, "mean", device, torch.float16)[0] == [60000]

    def test_duplicate_edges_count_each_time(self, device):
        assert into_first([3, 6], "mean", device, sources=[0, 0, 1])[0] == [4]

    def test_order_of_summation_is_fixed(self, device):
        assert len({into_first([1e8, 1, -1e8] * 1000, "sum", device)[0][0] for _ in range(3)}) == 1

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
    def test_every_half_value_is_rounded_as_torch_does(self, dtype, device):
        x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device).view(dtype)[None]
        loop = torch.zeros(2, 1, dtype=torch.long, device=device)
        for factor in (1.0, 0.75, 1.3):
            weight = torch.tensor([factor], device=device)
            expected = (x.float() * weight).to(dtype)
            assert_same_bits(gnnops.aggregate(x, loop, edge_weight=weight), expected)

    def test_losers_get_no_gradient_even_from_infinity(self, device):
        x = torch.tensor([1.0, 2.0], device=device, requires_grad=True)
        out = gnnops.aggregate(x, torch.tensor([[0, 1], [0, 0]], device=device), "max")
        assert torch.autograd.grad(out, x, torch.full_like(out, INF))[0].tolist() == [0, INF]

    @pytest.mark.parametrize("reduce", REDUCTIONS)
    def test_no_edges(self, reduce, device):
        none = torch.empty(2, 0, dtype=torch.long, device=device)
        x = {"x": torch.ones(3, 2, device=device)}
        for tensor in with_gradients(lambda x: gnnops.aggregate(x, none, reduce), x):
            assert tensor.tolist() == [[0, 0]] * 3


def test_hessian_of_a_squared_sum(device):
    graph = gnnops.Graph(torch.tensor([[0, 1], [0, 0]], device=device), (2, 1))
    hessian = torch.autograd.functional.hessian(
        lambda x: gnnops.aggregate(x, graph).square().sum(), torch.tensor([1.0, 2.0], device=device)
    )
    assert hessian.tolist() == [[2, 2], [2, 2]]


def test_second_derivatives_when_one_input_comes_from_another():
    edges = edges_of(1)
    graph = edges.graph()

    def function(x):
        return gnnops.aggregate(x, graph, "max", edge_weight=gnnops.edge_dot(x, x, graph))

    x = torch.randn(edges.sources, 2, dtype=torch.float64, requires_grad=True)
    fused, replayed = (with_gradients(function, {"x": x}, flag) for flag in (False, True))
    torch.testing.assert_close(replayed, fused)
    assert torch.autograd.gradgradcheck(function, x)


def test_over_two_billion_elements(device):
    rows = 2**23 + 1
    x = torch.empty(rows, 256, dtype=torch.bfloat16, device=device)  # untouched, so not resident
    x[-1] = torch.arange(256)
    graph = gnnops.Graph(torch.tensor([[rows - 1], [0]], device=device), (rows, 1))
    assert gnnops.aggregate(x, graph).tolist() == [list(range(256))]


@pytest.mark.parametrize("shape", [(), (2, 3), (1, 2, 2)])
def test_trailing_dimensions(shape, device):
    edges = edges_of(2)
    x, attr = values(edges.sources, *shape), values(edges.index.size(1), *shape)
    found = gnnops.aggregate(
        x.to(device), edges.index.int().to(device), "add", edge_attr=attr.to(device), self_weight=2
    )
    assert_same_bits(found.cpu(), references.aggregate(x, edges, edge_attr=attr) + 2 * x)


def test_a_plain_edge_index_is_planned_afresh():
    x, index = torch.tensor([1.0, 2.0]), torch.tensor([[0], [1]])
    assert gnnops.aggregate(x, index).tolist() == [0, 1]
    index.numpy()[:, 0] = 1, 0
    assert gnnops.aggregate(x, index).tolist() == [2, 0]


def test_a_plain_edge_index_compiles_once():
    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(gnnops.aggregate, backend=counter, fullgraph=True, dynamic=True)
    for nodes, count in ((4, 5), (6, 7), (8, 9)):
        edges, x = random_edges(nodes, nodes, count), values(nodes, 3)
        assert_same_bits(compiled(x, edges.index), references.aggregate(x, edges))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduce": "median"}, "reduce must be .* not 'median'"),
        ({"combine": "sub"}, "combine must be 'add' or 'mul', not 'sub'"),
        ({"activation": "tanh"}, "activation must be"),
        ({"self_weight": 1.0}, "self_weight needs as many sources as targets"),
        ({"edge_weight": torch.ones(13).double()}, "edge_weight must be float32, not float64"),
        ({"edge_attr": torch.ones(13, 2)}, r"edge_attr must have shape \[13, 3\], not \[13, 2\]"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        gnnops.aggregate(torch.ones(7, 3), edges_of(1, bipartite=True).graph(), **options)


def test_a_result_too_large_is_refused_with_its_size():
    graph = gnnops.Graph(torch.empty(2, 0, dtype=torch.long), (1, 2**20))
    with pytest.raises(MemoryError, match=r"would need 4\.0 TiB"):
        gnnops.aggregate(torch.ones(1, 2**20), graph)
