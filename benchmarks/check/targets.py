"""The speed targets on a GPU, and the benchmark cases that measure each."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

Result = dict[str, Any]  # the fields of harness.Result
WIDTHS = [16, 64, 128]
_KINDS = ["power-law-1e7", "molecules", "power-law-1e6", "power-law-1e8"]


class Target(NamedTuple):
    label: str
    goal: float
    measure: Callable[[Result], float]  # raises a KeyError or ValueError if a peer did not run
    at_most: bool = False
    only: str = ""  # a part of the names of the cases that it applies to

    def ratio(self, result: Result) -> float | None:
        try:
            return self.measure(result) if self.only in result["name"] else None
        except (KeyError, ValueError):
            return None

    def margin(self, ratio: float) -> float:
        """At least 1 if the target is met."""
        return self.goal / ratio if self.at_most else ratio / self.goal


class Row(NamedTuple):
    title: str
    cases: list[tuple[str, str]]  # family and name, the most telling first
    targets: list[Target]
    skip: str = "$^"  # peers to leave out


def _over(peer: str, goal: float, label: str = "") -> Target:
    return Target(f"speed over {label or peer}", goal, lambda r: _gain(r, [peer]))


def _gain(result: Result, peers: list[str]) -> float:
    seconds = result["seconds"]
    return min(seconds[peer] for peer in peers if peer in seconds) / seconds["gnnops"]


def _over_fastest(goal: float) -> Target:
    return Target("speed over the fastest peer", goal, lambda r: _gain(r, r["peers"]))


def _bandwidth(count: str, label: str) -> Target:
    return Target(f"share of bandwidth, {label}", 0.7, lambda r: r["bandwidth"][count], only="1e8")


def _named(family: str, *names: str) -> list[tuple[str, str]]:
    return [(family, name) for name in names]


def _on_graphs(family: str, ops: list[str], width: int) -> list[tuple[str, str]]:
    """Each op on each graph, in an order whose start has some of every op and graph."""
    pairs = [(i, j) for i in range(len(ops)) for j in range(len(_KINDS))]
    pairs.sort(key=lambda pair: ((pair[1] - pair[0]) % len(ops), pair[1]))
    return [(family, f"{ops[i]} {_KINDS[j]} {width}") for i, j in pairs]


def _memory(result: Result) -> float:
    return result["peak_bytes"]["gnnops"] / result["peak_bytes"]["PyG"]


_NEAR_FLOOR = Target("time over the floor", 1.33, lambda r: 1 / _gain(r, ["floor"]), at_most=True)

ROWS = [
    Row(
        "sum, mean, weighted sum",
        _on_graphs("aggregate", ["sum", "mean", "weighted"], 64),
        [
            _over("CSR", 1.5, "cuSPARSE"),
            _over("PyG", 4),
            _bandwidth("gathered", "a row for each edge"),
            _bandwidth("once", "each tensor once"),
        ],
    ),
    Row("max, min", _on_graphs("aggregate", ["max", "min"], 64), [_over_fastest(3)]),
    Row(
        "GINE's message",
        # At 10⁸ edges, a width of 64 would take 24 GiB for edge_attr, and for each gradient of it.
        [*_on_graphs("aggregate", ["gine"], 64)[:-1], ("aggregate", "gine power-law-1e8 16")],
        [_over_fastest(3)],
    ),
    Row(
        "attention layers",
        _on_graphs("layers", ["GATConv", "GATv2Conv", "TransformerConv"], 128),
        [
            _over("PyG", 6),
            _over("PyG compiled", 3),
            Target("memory over PyG's", 0.2, _memory, at_most=True),
        ],
    ),
    Row(
        "tuple aggregation",
        _named(
            "tuples",
            "tuples local k=2 molecules 64",
            "tuples nonlocal k=2 molecules 64",
            "tuples local k=3 molecules 64",
            "tuples local k=2 one-large 64",
        ),
        [_over("PyG", 6), _over_fastest(2)],
    ),
    Row(
        "marked aggregation",
        _named(
            "marked",
            "marked molecules runs=m1 64",
            "dropped molecules runs=32 64",
            "marked molecules runs=256 64",
        ),
        [_over("PyG", 6), _over_fastest(2)],
    ),
    Row(
        "tuple_matmul, ragged",
        _named("tuples", "tuple_matmul molecules 64", "tuple_matmul social 64"),
        [_over("padded einsum", 3)],
    ),
    Row(
        "group_conv, order 10 or more",
        _named(
            "autobahn",
            "group_conv large cycle6 128",
            "group_conv full cycle6 128",
            "group_conv large clique4 128",
            "group_conv large cycle5 64",
        ),
        [_over("dense matrix", 2, "one dense cuBLAS product")],
    ),
    Row(
        "persistence, copies included",
        _named("topology", *(f"persistence {kind}" for kind in _KINDS[1:3])),
        [_over("GUDHI", 50)],
    ),
    Row(
        "consistency_loss, batch 512",
        _named("consistency", "consistency loss 512"),
        [_over("broadcast", 10)],
    ),
    # Compiling a whole model would take much of a part's time, and no target names it.
    Row("a GIN epoch", _named("gin", "gin epoch resident"), [_over("PyG", 5)], "compiled"),
    *(
        Row(
            f"a step of {title}",
            [case],
            [_NEAR_FLOOR, _over_fastest(2)],
            "compiled",
        )
        for title, case in {
            "δ-2-LGNN": ("tuples", "delta-2-lgnn step molecules"),
            "PPGN": ("tuples", "ppgn step molecules"),
            "M_1": ("marked_models", "m1 step molecules"),
            "Autobahn": ("autobahn", "autobahn prepared 32"),
            "Autobahn, with its search": ("autobahn", "autobahn step 32"),
        }.items()
    ),
]


def schedule() -> dict[str, tuple[str, str]]:
    """Each case's family and the peers to skip. Every row has a case before any has two."""
    lists = [[(name, (family, row.skip)) for family, name in row.cases] for row in ROWS]
    return dict(case for turn in zip_longest(*lists) for case in turn if case)


def worst_case(results: list[Result]) -> str | None:
    """The case that is furthest from a target of speed over a peer."""
    margins = [
        (target.margin(ratio), result["name"])
        for row in ROWS
        for result in results
        for target in row.targets
        if any(result["name"] == name for _, name in row.cases)
        and target.label.startswith("speed")
        and (ratio := target.ratio(result))
    ]
    return min(margins)[1] if margins else None
