"""Reads the kernels' machine code for sm_90, with no GPU: registers, stack and width of accesses.

Fails if a kernel uses local memory, if one that is meant to load or store 16 bytes at a time does
not, or if it lacks something else that its speed rests on.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median_low
from types import SimpleNamespace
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
# These write one number for each edge or head, and no row.
_NO_ROWS = re.compile(r"dot_edges|.*(EdgeScores|NodeScores)")


class Kernel(NamedTuple):
    name: str
    registers: int
    local_bytes: int  # spills and arrays on the stack
    wide: bool | None = None  # whether it loads 16 bytes at a time; None if it is not meant to
    stores_wide: bool | None = None
    lacks: str = ""

    @property
    def is_faulty(self) -> bool:
        return bool(self.local_bytes or self.lacks) or False in (self.wide, self.stores_wide)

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


def stores_wide(listing: str) -> bool:
    """Whether there are 16-byte stores and none of 2. Partial sums and scalars take those of 4."""
    kinds = " ".join(re.findall(r"\bSTG\S*", listing))
    return ".128" in kinds and not re.search(r"\.[US]16", kinds)


def lacks(name: str, listing: str) -> str:
    """What the source asks for in this kernel, and the compiler did not give."""
    # A 64-bit division starts from the reciprocal of its divisor, converted with rounding up.
    if name.startswith("map_tuples") and re.search(r"I2F\.U64\.RP", listing):
        return "arithmetic with no 64-bit division"
    if name.startswith("reduce_heads") and not re.search(r"CCTL\S*\.PF", listing):
        return "prefetching"
    # GINE's backward reads the gradient and the features of four edges at once.
    if re.search(r"Lanes<float, 4>, FeatureGradients<float, 2", name):
        before = listing.partition("STG")[0]
        return "" if len(re.findall(r"LDG\S*\.128", before)) >= 8 else "loads before its stores"
    return ""


def _listings(path: Path) -> dict[str, str]:
    parts = re.split(r"Function : (\S+)", _dump("-sass", path, "sm_90"))
    return dict(zip(map(readable, parts[1::2]), parts[2::2], strict=True))


def cuda_kernels(path: Path = LIBRARY) -> list[Kernel]:
    listings, kernels = _listings(path), []
    for kernel in resources(path):
        listing = listings[kernel.name]
        if _WIDE.match(kernel.name):
            stores = None if _NO_ROWS.match(kernel.name) else stores_wide(listing)
            kernel = kernel._replace(wide=loads_wide(listing), stores_wide=stores)
        kernels.append(kernel._replace(lacks=lacks(kernel.name, listing)))
    return kernels


def _driver(architecture: int) -> Any:
    """Stands in for Triton's, which it asks only what to compile for. It caches by the device."""
    return SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )


def compile_launches(
    dtype: torch.dtype, width: int, size: int = 16, architecture: int = 90
) -> list[Any]:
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
        mock.patch.object(triton.runtime.driver, "_active", _driver(architecture)),
        mock.patch.object(gathered_triton, "has_tensor_cores", lambda _: architecture >= 80),
    ):
        for flips in ((False, False), (False, True), (True, False)):
            tuple_matmul_triton.tuple_matmul(pairs, pairs, *space.layout(), *flips)
        for weight in (matrix := x.new_ones(1, width, width), matrix.mT):
            gathered_triton.gathered_matmul(x, weight, table)
        gathered_triton.gathered_gram(x, x, table, table, table)
        if dtype.itemsize > 2:  # half types are widened before
            consistency_triton.consistency_loss(x.new_ones(2, size + 16, 1), torch.arange(size))
    return built


def triton_kernel(built: Any, label: str) -> Kernel:
    architecture = f"sm_{built.metadata.target.arch}"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        path = Path(file.name)
        path.write_bytes(built.asm["cubin"])
        (kernel,), listing = resources(path, architecture), _dump("-sass", path, architecture)
    # `compare` reads two rows of cosines once for a tile of logarithms.
    if kernel.name != "compare" and architecture == "sm_90":
        # The smallest tile of `gram` leaves a thread fewer than 16 bytes, which it stores once.
        stores = None if kernel.name == "gram" else stores_wide(listing)
        kernel = kernel._replace(wide=loads_wide(listing), stores_wide=stores)
    return kernel._replace(name=f"{kernel.name}({label}, {architecture})")


def triton_kernels(architecture: int, dtypes: list[torch.dtype]) -> Iterator[Kernel]:
    for dtype in dtypes:
        for width in (16, 32, 128):
            for built in compile_launches(dtype, width, architecture=architecture):
                yield triton_kernel(built, f"{dtype}, {width}")


def _share(flags: Iterable[bool | None]) -> str:
    known = [flag for flag in flags if flag is not None]
    return f"{sum(known)} of {len(known)}" if known else ""


def table(kernels: list[Kernel]) -> str:
    families: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        families.setdefault(kernel.family, []).append(kernel)
    rows = [
        header(
            "kernel", "forms", "registers, median", "most", "spilling", "16-byte loads", "stores"
        )
    ]
    for family, forms in [*sorted(families.items()), ("all", kernels)]:
        registers = [kernel.registers for kernel in forms]
        spilling = sum(kernel.local_bytes > 0 for kernel in forms)
        wide = _share(k.wide for k in forms), _share(k.stores_wide for k in forms)
        rows.append(
            line(family, len(forms), median_low(registers), max(registers), spilling, *wide)
        )
    return "\n".join(rows)


def main() -> None:
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
    groups = {
        "CUDA, sm_90": cuda_kernels(),
        "Triton, sm_90": list(triton_kernels(90, dtypes)),
        "Triton, sm_75": list(triton_kernels(75, dtypes[1:3])),  # which has no bfloat16
    }
    print(*(f"\n{title}\n{table(group)}" for title, group in groups.items()), sep="\n")
    faults = [kernel for group in groups.values() for kernel in group if kernel.is_faulty]
    sys.exit("\n".join(map(str, faults)) or 0)


if __name__ == "__main__":
    main()
