"""Results as Markdown tables."""

from collections.abc import Iterable
from math import isnan, nan
from statistics import geometric_mean

import torch

from benchmarks.harness import FLOOR, OURS, UNPLANNED, Machine, Result, Settings
from benchmarks.tables import CASE_COLUMNS, header, line
from gnnops import diagnostics


def heading(machine: Machine, settings: Settings) -> str:
    info = diagnostics.report()
    where = f"{info['threads']} threads of {info['simd']}"
    if settings.device.type == "cuda":
        where = torch.cuda.get_device_name(settings.device)
    return (
        f"{where}, {settings.dtype}, torch {info['torch']}, PyG {info['torch_geometric']}, "
        f"{'real' if settings.data else 'generated'} graphs; copy "
        f"{machine.bytes_per_second / 1e9:.0f} GB/s, "
        f"GEMM {machine.flops_per_second / 1e9:.0f} GFLOP/s\n"
    ) + header(*CASE_COLUMNS)


def _gains(result: Result) -> tuple[float, float, str]:
    """Our speed over the usual way's and the fastest peer's, and the name of that peer."""
    times = {peer: result.seconds[peer] for peer in result.peers if peer in result.seconds}
    fastest = min(times, key=times.__getitem__, default="")
    usual, best = (times.get(peer, nan) for peer in (next(iter(result.peers), ""), fastest))
    return usual / result.seconds[OURS], best / result.seconds[OURS], fastest


def row(result: Result, verbose: bool) -> str:
    seconds, (usual, best, fastest) = result.seconds, _gains(result)
    cells = line(
        result.name,
        f"{seconds[OURS] * 1e3:.3f}",
        f"{usual:.1f}×",
        f"{best:.2f}× {fastest}",
        f"{usual * seconds[OURS] / seconds[UNPLANNED]:.1f}× usual" if UNPLANNED in seconds else "",
        " / ".join(f"{peak / 1e6:.1f}" for peak in result.peak_bytes.values()),
        f"{seconds[OURS] / seconds[FLOOR]:.2f}×" if FLOOR in seconds else "",
    )
    details = [f"{name} {time * 1e3:.3f}" for name, time in seconds.items()] if verbose else []
    details += [f"{name}: {note}" for name, note in result.notes.items()]
    return f"{cells.replace('nan×', '')} {', '.join(details)}".rstrip()


def summary(results: Iterable[Result]) -> str:
    groups: dict[str, list[Result]] = {}
    for result in results:
        if not isnan(_gains(result)[0]):
            groups.setdefault(result.group, []).append(result)
    lines = [header("geometric means", "cases", "usual way", "fastest peer", "worst case")]
    for group, members in groups.items():
        usual, best, _ = zip(*map(_gains, members), strict=True)
        means = (f"{geometric_mean(gains):.2f}×" for gains in (usual, best))
        lines.append(line(group, len(members), *means, f"{min(best):.2f}×"))
    return "\n".join(lines)
