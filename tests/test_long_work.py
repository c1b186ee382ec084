"""Long native calls stop on Ctrl-C, show progress, and refuse what cannot end or fit."""

import signal
import subprocess
import sys

import networkx as nx
import pytest
import torch

import gnnops
from gnnops import _watch, structure, wl
from gnnops._backends import native


def graph_of(edges, nodes):
    index = torch.as_tensor(edges)
    return gnnops.Graph(torch.cat([index, index.flip(0)], 1), nodes)


def expander(nodes=60_000):
    return graph_of(torch.randint(nodes, (2, 3 * nodes)), nodes)


def clique(nodes):
    return graph_of(torch.triu_indices(nodes, nodes, 1), nodes)


def product_of_pairs():
    x = torch.ones(2000**2, 1)
    space = gnnops.TupleSpace(graph_of([[0], [1]], 2000), 2)
    return lambda: gnnops.tuple_matmul(x, x, space)


def call_of(function, *arguments):
    return lambda: function(*arguments)


# Each makes a call that would take from many seconds to for ever.
LONG = {
    "walks": lambda: call_of(structure.closed_walks, expander(), 20),
    "ego": lambda: call_of(structure.ego_sizes, expander(), 20),
    "subsets": lambda: call_of(structure.Subsets, clique(200), 3),
    "search": lambda: call_of(structure.orbit_counts, clique(40), "cycle12"),
    "refinement": lambda: call_of(wl.classes, nx.path_graph(900), "2-fwl"),
    "product": product_of_pairs,
    "tuples": lambda: call_of(
        gnnops.tuple_aggregate, torch.ones(1200**2, 1), gnnops.TupleSpace(clique(1200), 2)
    ),
    "loss": lambda: call_of(gnnops.nn.consistency_loss, [torch.randn(20_000, 4)] * 2),
}


@pytest.mark.parametrize("name", LONG)
def test_ctrl_c_stops_the_native_loop(name, monkeypatch):
    """The signal comes from inside the first report, so it is the loop that must give way."""
    call, reports = LONG[name](), []

    def update(self, done):
        reports.append(done)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(_watch.Report, "update", update)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(reports) == 1


def test_endless_work_shows_a_bar_and_is_refused_with_its_estimate(monkeypatch, capsys):
    bar = _watch.progress
    monkeypatch.setattr(_watch, "_TRIAL", 0.1)
    monkeypatch.setattr(_watch, "progress", lambda *arguments: bar(*arguments, delay=0))
    with pytest.raises(MemoryError, match=r"would take about [\d,]{7,}\.\d hours"):
        structure.orbit_counts(clique(40), "cycle12")  # there are 10¹⁷
    assert "searching for a template" in capsys.readouterr().err


def test_counts_around_a_hub_need_no_listing():
    leaves = 50_000
    star = graph_of(torch.stack([torch.zeros(leaves).long(), torch.arange(leaves) + 1]), leaves + 1)
    hub = structure.subgraph_counts(star, 4)[0].tolist()
    pairs = leaves * (leaves - 1) // 2
    assert hub == [leaves, pairs, 0, pairs * (leaves - 2) // 3, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 500, "memory.max": 900}, 500),
        ("0::/outside/of/the/container", {"memory.max": 900}, 900),
        ("5:cpu:/\n4:memory:/a/b\n0::/", {"memory/a/memory.limit_in_bytes": 700}, 700),
        ("0::/", {"memory.max": "max"}, 2**63 - 1),
    ],
)
def test_limits_of_control_groups(groups, limits, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert native.cgroup_memory(str(tmp_path)) == expected


UNDER_A_LIMIT = """
import resource, pytest, torch, gnnops
from gnnops._backends import native
torch.set_num_threads(1)
graph, x = gnnops.Graph(torch.tensor([[0], [0]]), (1, 1024)), torch.ones(1, 2**18)
for limit, column in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
    before = resource.getrlimit(limit)
    mapped = int(open("/proc/self/statm").read().split()[column]) * resource.getpagesize()
    resource.setrlimit(limit, (mapped + 2**26, before[1]))
    assert 2**25 < native.host_memory() <= 2**26
    with pytest.raises(MemoryError, match="would need 1.0 GiB"):
        gnnops.aggregate(x, graph)
    with pytest.raises(MemoryError, match="tried to allocate 8.0 MiB"):
        [gnnops.aggregate(x[:, :2048], graph) for _ in range(100)]
    resource.setrlimit(limit, before)
"""


def test_resource_limits_and_failed_allocations():
    subprocess.run([sys.executable, "-c", UNDER_A_LIMIT], check=True)
