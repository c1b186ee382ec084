"""A packed data set as a folder of raw arrays, which is mapped into memory and not read."""

import json
import mmap
import shutil
import uuid
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import fsync
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops.data.conform import recoded
from gnnops.data.dataset import LEVELS, PIECE, Dataset
from gnnops.data.errors import DataError, listing
from gnnops.data.files import PathLike
from gnnops.data.schema import Origin, Schema
from gnnops.data.values import decode, encode

FILE, VERSION = "dataset.json", 1
_FORMAT, _MOST_ROWS = "gnnops data set", 2**31 - 2
_INTEGERS = "bool", "uint8", "int8", "int16", "int32", "int64"
_DTYPES = *_INTEGERS, "float16", "bfloat16", "float32", "float64"
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, without which no file may exceed the memory


def save(data: Dataset | Iterable[Dataset], folder: PathLike) -> None:
    """Writes a new folder, which `load` and `load_graph` open. A large one is mapped, and not read.

    Several data sets with the same features and targets are joined, one at a time, so the whole
    need never be in memory. The structure that a model has added is left out.
    """
    folder = Path(folder).expanduser()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FileExistsError(f"{folder}: it exists already; remove it, or choose another name")
    draft = folder.with_name(f".{folder.name[:100]}.{uuid.uuid4().hex}.partial")
    try:
        draft.mkdir(parents=True)
        with ExitStack() as stack:
            writer = _Writer(draft, stack)
            for part in [data] if isinstance(data, Dataset) else data:
                writer.add(part)
            writer.finish()
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class _Writer:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack, self.files = folder, stack, dict[str, Any]()
        self.arrays: dict[str, dict[str, Any]] = {}
        self.rows, self.names, self.first = dict.fromkeys(LEVELS, 0), 0, list[Dataset]()
        self.problems: dict[int, str] = {}

    def add(self, part: Dataset) -> None:
        if not isinstance(part, Dataset):
            raise TypeError(f"save takes what gnnops.data.load gives, not a {type(part).__name__}")
        for name in (*part.built, "cost"):
            part = part.without_field(name)
        if self.first:
            self._require_alike(part)
        else:
            self.first, self.schema = [part[:0].replaced(origin=_emptied(part.origin))], part.schema
        for piece in part.manageable():
            piece = recoded(piece, self.schema)
            classes = piece.schema.classes
            self.schema = replace(piece.schema, outputs=len(classes or ()) or piece.schema.outputs)
            self._add_columns(piece)
        if part.origin is not None:
            for number, cells in enumerate([part.origin.names, *part.origin.further.values()]):
                self._add_cells(f"origin.{number}", cells)
            self.problems |= {self.names + row: why for row, why in part.origin.problems.items()}
            self.names += len(part.origin.names)

    def _require_alike(self, part: Dataset) -> None:
        first, fields = self.first[0], set(part.stored()[0])
        if "group" in fields:
            raise DataError(f"{part.name}: groups are numbered in each part, so save them in one")
        kinds = (
            [one.schema.target_kind, *one.schema.targets, *sorted(one.stored()[0])]
            + [f"{len(one.schema.features(at)[1])} {at} labels" for at in ("node", "edge")]
            + ([one.origin.key, *one.origin.further] if one.origin else [])
            for one in (first, part)
        )
        if odd := sorted(set(next(kinds)) ^ set(next(kinds))):
            advice = "give every part the same targets= and target_kind="
            raise DataError(
                f"{part.name}: it differs from the first part in {listing(odd)}; {advice}"
            )

    def _add_columns(self, piece: Dataset) -> None:
        columns, starts = piece.stored()
        ends = {
            level: self.rows[level] + int(own[-1])
            for level, own in zip(LEVELS, starts, strict=False)
        }
        if (count := max(ends["node"], ends["edge"])) > _MOST_ROWS:
            raise DataError(
                f"a data set holds {_MOST_ROWS:,} nodes or edges at most, not {count:,}"
            )
        again = "starts.graph" in self.arrays  # then the first offset is there already
        for level, own in zip(LEVELS, starts, strict=False):
            self._write(f"starts.{level}", own[again:] + self.rows[level])
        for name, (values, level, refers_to, closed) in columns.items():
            shift = self.rows[refers_to] if refers_to else self.names * (name == "row")
            values = values[again and closed :]
            self._write(f"field.{name}", values + shift if shift else values, level=level)
        self.rows |= ends

    def _add_cells(self, name: str, cells: Sequence[Any]) -> None:
        texts = [json.dumps(cell).encode() for cell in cells]
        before = self.arrays[name]["shape"][0] if name in self.arrays else 0
        self._write(f"{name}.ends", torch.tensor([0, *map(len, texts)]).cumsum(0)[1:] + before)
        self._write(name, torch.from_numpy(np.frombuffer(b"".join(texts), np.uint8).copy()))

    def _write(self, name: str, values: Tensor, **about: Any) -> None:
        about |= {
            "dtype": str(values.dtype).removeprefix("torch."),
            "shape": [0, *values.shape[1:]],
        }
        known = self.arrays.setdefault(name, about)
        if (known["dtype"], known["shape"][1:]) != (about["dtype"], about["shape"][1:]):
            raise DataError(f"the parts differ in the type or the width of {name.split('.', 1)[1]}")
        if about["dtype"] not in _DTYPES:
            raise DataError(
                f"{name.split('.', 1)[1]} is of type {about['dtype']}, which cannot be saved"
            )
        known["shape"][0] += len(values)
        self._file(f"{list(self.arrays).index(name)}.bin").write(
            values.contiguous().flatten().view(torch.uint8).numpy().data
        )

    def _file(self, name: str) -> Any:
        if name not in self.files:
            self.files[name] = self.stack.enter_context((self.folder / name).open("xb"))
        return self.files[name]

    def finish(self) -> None:
        if not self.rows["graph"]:
            raise DataError("there are no graphs to save")
        first, origin = self.first[0], self.first[0].origin
        if first.non_links is not None:
            self._write("non_links", first.non_links)
        record = {"format": _FORMAT, "version": VERSION, "arrays": self.arrays}
        record |= {"name": first.name, "metric": first.metric}
        record["schema"] = {key: encode(value) for key, value in vars(self.schema).items()}
        record["origin"] = origin and encode(
            [origin.key, self.problems, [*origin.further], origin.roles]
        )
        self._file(FILE).write(json.dumps(record, indent=1).encode())
        for file in self.files.values():
            file.flush()
            fsync(file.fileno())


def _emptied(origin: Origin | None) -> Origin | None:
    return origin and replace(origin, names=(), further=dict.fromkeys(origin.further, ()))


class _Cells(Sequence[Any]):
    """A column of JSON values, each decoded when it is asked for."""

    def __init__(self, content: Tensor, ends: Tensor) -> None:
        self.content, self.ends = content.numpy(), ends.numpy()

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(row := range(len(self))[which], range):
            return [self[one] for one in row]
        return json.loads(self.content[self.ends[row - 1] if row else 0 : self.ends[row]].tobytes())


def is_packed(path: Path) -> bool:
    return (path / FILE).is_file() and (path / "0.bin").exists()


def read_packed(folder: Path) -> Dataset:
    try:
        record = json.loads((folder / FILE).read_bytes())
        if record["format"] != _FORMAT:
            raise DataError(f"{folder}: it is not a {_FORMAT}")
        if record["version"] not in range(1, VERSION + 1):
            cause = f"format version {record['version']}, and this gnnops reads up to {VERSION}"
            raise DataError(f"{folder}: it has {cause}; upgrade gnnops")
        return _assembled(folder, record)
    except DataError:
        raise
    except (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(repr(error).split())[:150]
        raise DataError(f"{folder}: it is cut off or damaged ({cause})") from None


def _assembled(folder: Path, record: dict[str, Any]) -> Dataset:
    about = record["arrays"]
    arrays = {name: _mapped(folder / f"{n}.bin", about[name]) for n, name in enumerate(about)}
    starts = torch.stack([arrays[key] for at in LEVELS if (key := f"starts.{at}") in arrays])
    fields = {
        name.removeprefix("field."): (values, about[name]["level"])
        for name, values in arrays.items()
        if name.startswith("field.")
    }
    schema = Schema(**{key: decode(value, {}) for key, value in record["schema"].items()})
    data = Dataset.restored(fields, starts, schema, str(record["name"]))
    data = data.replaced(metric=record["metric"], non_links=arrays.get("non_links"))
    if record["origin"]:
        key, problems, further, roles = decode(record["origin"], {})
        names, *cells = (
            _Cells(arrays[f"origin.{n}"], arrays[f"origin.{n}.ends"])
            for n in range(len(further) + 1)
        )
        data.origin = Origin(key, names, problems, dict(zip(further, cells, strict=True)), roles)
    data.mapped = str(folder)
    return data if len(data) > 1 and int(starts[:3, -1].sum()) > PIECE else data[:]


def _mapped(path: Path, about: dict[str, Any]) -> Tensor:
    """Writing to it changes this process's copy of a page, and never the file."""
    dtype = getattr(torch, _DTYPES[_DTYPES.index(about["dtype"])])
    shape = torch.Size(about["shape"])
    if (size := path.stat().st_size) != shape.numel() * dtype.itemsize:
        raise ValueError(f"{path.name} has {size:,} bytes, not {shape.numel() * dtype.itemsize:,}")
    if not size:
        return torch.empty(shape, dtype=dtype)
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)
