"""The results as a page of Markdown."""

from collections import Counter
from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.check import targets
from benchmarks.check.results import DTYPES, PARTS, Record, timings
from benchmarks.tables import CASE_COLUMNS, header, line

_STATES = {"passed": "passed", "failed": "failed", "skipped": "skipped", "waiting": "not reached"}


def _listed(title: str, items: list[str], most: int | None) -> Iterator[str]:
    if items:
        yield f"\n{title}: {len(items)}\n"
        yield from (f"- {item}" for item in items[:most])
        if len(items[:most]) < len(items):
            yield "- … the rest are in summary.md"


def _machine(found: Record) -> Iterator[str]:
    where = ", ".join(found["gpus"]) or "A rehearsal on the CPU: none of this is a GPU figure"
    yield f"# {where}\n"
    versions = ("gnnops", "python", "torch", "torch_geometric", "triton", "nvcc")
    yield ", ".join(f"{name} {found.get(name)}" for name in versions)
    if absent := [name for name, there in found["optional"].items() if not there]:
        yield f"\nOptional packages not installed: {', '.join(absent)}"


def _verdict(target: targets.Target, ratios: list[float], wanted: int) -> list[str]:
    if not ratios:
        return ["", f"0 of {wanted}", "not measured"]
    mean, worst = geometric_mean(ratios), min(ratios, key=target.margin)
    verdict = ["missed", "met on average", "met"][sum(target.margin(r) >= 1 for r in (mean, worst))]
    return [f"{mean:.2f} ({worst:.2f})", f"{len(ratios)} of {wanted}", verdict]


def _targets(records: list[Record], dtype: str) -> Iterator[str]:
    results, machine = {r["result"]["name"]: r["result"] for r in records}, records[-1]["machine"]
    yield (
        f"\n## {dtype}: copy {machine['bytes_per_second'] / 1e9:.0f} GB/s, "
        f"GEMM {machine['flops_per_second'] / 1e12:.2f} TFLOP/s"
    )
    yield header("work", "measure", "target", "mean (worst)", "cases", "")
    for row in targets.ROWS:
        for target in row.targets:
            names = [name for _, name in row.cases if target.only in name]
            ratios = [target.ratio(results[name]) for name in names if name in results]
            goal = f"{'≤' if target.at_most else '≥'} {target.goal:g}"
            verdict = _verdict(target, list(filter(None, ratios)), len(names))
            yield line(row.title, target.label, goal, *verdict)
    alone = [name for name, r in results.items() if set(r["peers"]) <= set(r["notes"])]
    yield from _listed("Timed, but with no peer that ran and agreed", alone, None)


def _last_error(message: str) -> str:
    lines = [text.strip() for text in message.splitlines() if text.strip()] or [""]
    return next((text for text in lines if text.startswith("E ")), lines[-1])[:160]


def page(results: dict[str, list[Record]], most: int | None = None) -> Iterator[str]:
    """With `most`, the lists have at most so many entries, and single cases are left out."""
    parts = {part: results[part] for part in ("build", *PARTS)}
    found = next((record["found"] for record in parts["commands"] if "found" in record), None)
    if found:
        yield from _machine(found)
    yield header("part", *_STATES.values())
    for part, records in parts.items():
        counts = Counter(record["status"] for record in records)
        yield line(part, *([counts[s] for s in _STATES] if records else ["", "", "", "all"]))

    for dtype in DTYPES:
        if timed := timings(parts, dtype):
            yield from _targets(timed, dtype)
            if most is None:
                yield header(*CASE_COLUMNS)
                yield from (record["row"] for record in timed)

    if found and parts["kernels"]:
        launched = {name for record in parts["kernels"] for name in record.get("launched", [])}
        known = sorted(found["kernels"])
        yield f"\n## Launched: {len(launched.intersection(known))} of {len(known)} kernels"
        yield from _listed("Not launched", [name for name in known if name not in launched], most)
        if most is None:
            yield from _listed("Launched", sorted(launched), None)

    everything = [record for records in parts.values() for record in records]
    for status in ("failed", "skipped", "waiting"):
        items = [
            f"{r['part']}: {r['name']} {_last_error(r.get('message', '')) * (status != 'waiting')}"
            for r in everything
            if r["status"] == status
        ]
        yield from _listed(_STATES[status].capitalize(), items, most)
