"""Reads the kernels' machine code for sm_90, with no GPU: registers, stack and width of loads.

Fails if a kernel uses local memory, or if one that is meant to load 16 bytes at a time does not.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import gnnops
from benchmarks.tables import header, line
from gnnops.ops import consistency_triton, gathered_triton, tuple_matmul_triton

LIBRARY = Path(gnnops.__file__).parent / "lib" / "cuda.so"
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([^;]*);")
# Counting degrees reads no features, and nor do GAT's edge scores, which add two numbers.
_WIDE = re.compile(r"(?!.*(DegreeScale|EdgeScores<\w+, 0>)).*Lanes<\w+, [248]>")


class Kernel(NamedTuple):
    name: str
    registers: int
    local_bytes: int  # spills and arrays on the stack
    wide: bool | None = None  # whether it loads 16 bytes at a time; None if it is not meant to

    @property
    def family(self) -> str:
        """The loop and its functor, without the types that they were compiled for."""
        words = re.findall(r"\w+", self.name.partition("(")[0])
        functors = [word for word in words[1:] if re.fullmatch(r"[A-Z][a-z]\w+", word)]
        skipped = ("Lanes", "HeadLanes", "Half", "OneRun", "EachPosition")
        return " ".join([words[0], *[word for word in functors if word not in skipped][:1]])


def readable(symbol: str) -> str:
    """The same name for a kernel, whether cuobjdump or the profiler reported it."""
    name = torch._C._demangle(symbol) if symbol.startswith("_Z") else symbol
    name = re.sub(r"^void |gnnops::|\(anonymous namespace\)::", "", name)
    return re.sub(r"\(\w+\)(?=\d)", "", name).partition("(")[0]  # casts, then the parameters


def _dump(option: str, path: Path, architecture: str) -> str:
    command = [triton.knobs.nvidia.cuobjdump.path, option, "-arch", architecture, path]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def resources(path: Path = LIBRARY, architecture: str = "sm_90") -> list[Kernel]:
    """What `ptxas -v` reports, read back from a library or a cubin."""
    pattern = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)"
    return [
        Kernel(readable(symbol), int(registers), int(stack) + int(local))
        for symbol, registers, stack, local in re.findall(
            pattern, _dump("-res-usage", path, architecture)
        )
    ]


def loads_wide(listing: str) -> bool:
    """Whether the loops, or the whole kernel if no loop loads, have 16-byte loads and none of 2."""
    code = [(int(address, 16), text) for address, text in _INSTRUCTION.findall(listing)]
    # What follows the last exit is out of line, and its jumps back are not loops.
    end = max(address for address, text in code if text.startswith("EXIT"))
    loops = [
        (int(jump[1], 16), address)
        for address, text in code
        if address < end and (jump := re.match(r"BRA\b.*0x([0-9a-f]+)", text))
    ]
    loads = [(address, text.split()[0]) for address, text in code if re.match(r"LDG(STS)?\.", text)]
    looped = [load for at, load in loads if any(first <= at <= last for first, last in loops)]
    kinds = " ".join(looped or [load for _, load in loads])
    return ".128" in kinds and not re.search(r"\.[US]16", kinds)


def _listings(path: Path) -> dict[str, str]:
    parts = re.split(r"Function : (\S+)", _dump("-sass", path, "sm_90"))
    return dict(zip(map(readable, parts[1::2]), parts[2::2], strict=True))


def cuda_kernels(path: Path = LIBRARY) -> list[Kernel]:
    listings = _listings(path)
    return [
        kernel._replace(wide=loads_wide(listings[kernel.name]))
        if _WIDE.match(kernel.name)
        else kernel
        for kernel in resources(path)
    ]


class _Card:
    """Stands in for Triton's driver, which it asks only what to compile for."""

    get_current_device = get_current_stream = staticmethod(lambda *_: 0)
    get_current_target = staticmethod(lambda: GPUTarget("cuda", 90, 32))


def compile_launches(dtype: torch.dtype, width: int, size: int = 16) -> list[Any]:
    """Calls each Triton op, and compiles what it would launch: its own tiles and specialisations.

    `size` is every count but the width. Triton makes an argument that is 1 a constant.
    """
    built, run = [], triton.JITFunction.run

    def only_compile(kernel: Any, *args: Any, **options: Any) -> None:
        built.append(run(kernel, *args, **options | {"warmup": True}))

    space = gnnops.TupleSpace(gnnops.Graph(torch.empty(2, 0, dtype=torch.long), size), 2)
    pairs, x = torch.ones(size**2, width, dtype=dtype), torch.ones(size, size, width, dtype=dtype)
    table = torch.zeros(2, size, size, dtype=torch.int32)
    with (
        mock.patch.object(triton.JITFunction, "run", only_compile),
        mock.patch.object(triton.runtime.driver, "_active", _Card),
    ):
        for flips in ((False, False), (False, True), (True, False)):
            tuple_matmul_triton.tuple_matmul(pairs, pairs, *space.layout(), *flips)
        gathered_triton.gathered_matmul(x, x.new_ones(1, width, width), table)
        gathered_triton.gathered_gram(x, x, table, table, table)
        if dtype.itemsize > 2:  # half types are widened before
            consistency_triton.consistency_loss(x.new_ones(2, size + 16, 1), torch.arange(size))
    return built


def triton_kernels() -> Iterator[Kernel]:
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        for width in (16, 32, 128):
            for built in compile_launches(dtype, width):
                with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
                    path = Path(file.name)
                    path.write_bytes(built.asm["cubin"])
                    ((kernel,), (listing,)) = resources(path), _listings(path).values()
                # `compare` reads two rows of cosines once for a tile of logarithms.
                wide = None if kernel.name == "compare" else loads_wide(listing)
                yield kernel._replace(name=f"{kernel.name}({dtype}, {width})", wide=wide)


def table(kernels: list[Kernel]) -> str:
    families: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        families.setdefault(kernel.family, []).append(kernel)
    rows = [header("kernel", "forms", "registers, median", "most", "spilling", "16-byte loads")]
    for family, forms in [*sorted(families.items()), ("all", kernels)]:
        registers = [kernel.registers for kernel in forms]
        wide = [kernel.wide for kernel in forms if kernel.wide is not None]
        spilling = sum(kernel.local_bytes > 0 for kernel in forms)
        loads = f"{sum(wide)} of {len(wide)}" if wide else ""
        rows.append(
            line(family, len(forms), median_low(registers), max(registers), spilling, loads)
        )
    return "\n".join(rows)


def main() -> None:
    groups = cuda_kernels(), list(triton_kernels())
    print(*map(table, groups), sep="\n")
    faults = [k for group in groups for k in group if k.local_bytes or k.wide is False]
    sys.exit("\n".join(map(str, faults)) or 0)


if __name__ == "__main__":
    main()
