import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gnnops
from tests import references
from tests.graphs import random_edges
from tests.promises import Case, Promises, assert_matches_reference, assert_same_bits, values

OPS = {"gat": gnnops.gat_attention, "gatv2": gnnops.gatv2_attention, "dot": gnnops.dot_attention}


def reference(
    edges, loops, kept=1, *, key, query, value=None, edge_attr=0, edge_score=0, **weights
):
    """The output and the softmax, with a row of the latter for every edge, replaced loops too."""
    u, v = edges.index
    live = torch.ones(len(u), dtype=torch.bool)
    if loops:
        added = torch.arange(min(edges.sources, edges.targets))
        live = torch.cat([u != v, added >= 0])
        u, v = torch.cat([u, added]), torch.cat([v, added])
    messages = key[u]
    if value is not None:
        scores = (query[v] * (key[u] + edge_attr)).sum(2) / max(key.size(2), 1) ** 0.5
        messages = value[u] + edge_attr
    elif "weight" in weights:
        scores = (F.leaky_relu(query[v] + key[u] + edge_attr, 0.2) * weights["weight"]).sum(2)
    else:
        scores = (query[v] * weights["query_weight"] + key[u] * weights["key_weight"]).sum(2)
        scores = F.leaky_relu(scores + edge_score, 0.2)
    softmax = scores[:0].sum() + torch.zeros_like(scores)
    for target in range(edges.targets):
        members = live & (v == target)
        softmax[members] = scores[members].softmax(0)
    terms = ((softmax * kept)[..., None] * messages)[live]
    return references.reduce_groups(terms, v[live], edges.targets, "sum"), softmax


def make_case(size, width, score, heads=3, loops=False, attr=False, bipartite=False, weights=False):
    if size == "large":
        edges = random_edges(70, 50 if bipartite else 70, 3000, hubs=True)
    else:
        edges = random_edges(5 * size + 2 * bipartite, 5 * size, 13 * size)
    rows = edges.index.size(1) + loops * min(edges.sources, edges.targets)
    # Powers of two keep the values exact and the scores moderate.
    small = 0.5 ** (2 + width.bit_length() // 2)
    inputs = {
        "key": values(edges.sources, heads, width),
        "query": values(edges.targets, heads, width),
    }
    if score == "dot":
        inputs |= {"query": inputs["query"] / 4, "value": values(edges.sources, heads, width)}
    else:
        names = ["key_weight", "query_weight"] if score == "gat" else ["weight"]
        inputs |= {name: values(heads, width) * small for name in names}
    if attr and score == "gat":
        inputs["edge_score"] = values(rows, heads)
    elif attr:
        inputs["edge_attr"] = values(rows, heads, width)

    def op(graph, **inputs):
        found = OPS[score](graph=graph, self_loops=loops, return_weights=weights, **inputs)
        return found[:2] if weights else found

    def expected(**inputs):
        found = reference(edges, loops, **inputs)
        return found if weights else found[0]

    return Case(op, expected, edges.graph(), inputs), edges


class TestAttention(Promises):
    variants = {
        "gat": {"score": "gat", "loops": True},
        "gat-edges": {"score": "gat", "attr": True, "bipartite": True, "weights": True, "heads": 1},
        "gatv2": {"score": "gatv2", "loops": True, "attr": True, "bipartite": True, "heads": 2},
        "dot": {"score": "dot", "heads": 2},
        "dot-edges": {"score": "dot", "attr": True, "loops": True, "weights": True, "heads": 1},
    }
    traced = ["gat", "dot-edges"]

    def case(self, size, width, **variant):
        return make_case(size, width, **variant)[0]

    def misshapen(self, name, value):
        return [torch.cat([value, value]), value[:, 0]] if value.dim() > 1 else []

    def independent_axis(self, name, value):
        return 0 if name.endswith("weight") else 1  # the heads


@pytest.mark.kernel
@pytest.mark.parametrize("score", OPS)
@pytest.mark.parametrize("width", [128, 131, 260])
def test_heads_wider_than_a_tile(score, width, device):
    case, _ = make_case(1, width, score, heads=2, loops=True, attr=True, weights=True)
    assert_matches_reference(case, device, torch.float32)


@pytest.mark.kernel
@pytest.mark.parametrize("score", OPS)
@pytest.mark.parametrize(("heads", "width"), [(8, 4), (4, 8), (8, 16), (2, 32), (3, 64)])
def test_heads_that_fill_the_registers(score, heads, width, device):
    case, _ = make_case(1, width, score, heads=heads, loops=True, attr=True)
    assert_matches_reference(case, device, torch.float32)


@pytest.mark.kernel
def test_gat_with_the_same_keys_and_queries(device):
    case, _ = make_case("large", 16, "gat", heads=4, loops=True, weights=True)
    del case.inputs["query"]
    shared = case._replace(
        op=lambda graph, key, **rest: case.op(graph, key=key, query=key, **rest),
        reference=lambda key, **rest: case.reference(key=key, query=key, **rest),
    )
    assert_matches_reference(shared, device, torch.float32)


@pytest.mark.kernel
@pytest.mark.parametrize("score", OPS)
def test_dropout_applies_the_mask_that_it_returns(score, device):
    case, edges = make_case(3, 5, score, heads=5, loops=True, attr=True)

    def run(graph, **inputs):
        torch.manual_seed(3)
        return OPS[score](graph=graph, self_loops=True, dropout=0.25, return_weights=True, **inputs)

    moved = case.on(device)
    kept = run(moved.structure, **moved.inputs).kept.cpu()
    assert kept.unique().tolist() == [0, 4 / 3]
    case = case._replace(
        op=lambda *graph, **inputs: run(*graph, **inputs).out,
        reference=lambda **inputs: reference(edges, True, kept, **inputs)[0],
    )
    assert_matches_reference(case, device)


def test_dropout_is_even_independent_and_seeded():
    graph, x = random_edges(50, 50, 20_000, hubs=True).graph(), torch.randn(50, 4, 8)

    def run(dropout=0.3):
        return gnnops.dot_attention(x, x, x, graph, dropout=dropout, return_weights=True)

    torch.manual_seed(1)
    first, second = run(), run()
    masks = torch.cat([first.kept, second.kept, first.kept.roll(1, 0)], 1).eq(0).double()
    assert_close(masks.mean(0), torch.full((12,), 0.3).double(), atol=0.015, rtol=0)
    assert_close(masks.T.corrcoef(), torch.eye(12).double(), atol=0.03, rtol=0)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 2)
        torch.manual_seed(1)
        assert_same_bits(run(), first)
    finally:
        torch.set_num_threads(threads)
    assert not run(1.0).out.any()
    for dropout in (-0.1, 1.5):
        with pytest.raises(ValueError, match="dropout"):
            run(dropout)


@pytest.mark.kernel
@pytest.mark.parametrize("score", [1000.0, -1000.0, 1e30])
def test_large_scores(score, device):
    value = torch.tensor([2.0, 4.0], device=device).view(2, 1, 1).requires_grad_()
    edges = torch.tensor([[0, 1], [0, 0]], device=device)
    query, key = torch.ones_like(value[:1]), torch.full_like(value, score)
    found = gnnops.dot_attention(query, key, value, edges, return_weights=True)
    assert found.out.item() == 3
    assert found.weights.flatten().tolist() == [0.5, 0.5]
    assert torch.autograd.grad(found.out, value)[0].flatten().tolist() == [0.5, 0.5]


def test_backward_keeps_nothing_for_each_edge():
    graph, x = random_edges(10, 10, 5000).graph(), torch.randn(10, 2, 4, requires_grad=True)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
        gnnops.gatv2_attention(x, x, x[0], graph, self_loops=True, dropout=0.5)
    assert 0 < max(sizes) <= x.numel()
