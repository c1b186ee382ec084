"""Files that a crash leaves either as they were or complete: JSON, and tensors beside it."""

import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from gnnops._extras import require

VERSION = 1
_TENSOR_FILE = re.compile(r"weights-([0-9a-f]{16})\.safetensors")


def write_file(path: Path, content: bytes) -> None:
    """Writes beside `path`, flushes to the disk, and then takes its name."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"{path.parent}: this folder cannot be made ({error.strerror})") from None
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN, so an undefined score is null."""
    finite = tree_map(lambda v: None if isinstance(v, float) and not math.isfinite(v) else v, value)
    return json.dumps(finite, indent=indent)


def require_safetensors() -> Any:
    return require("safetensors.torch", "save")


def write(
    path: Path, kind: str, record: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None
) -> None:
    """Tensors go first, to a file named by its digest, so renaming the JSON switches both."""
    old = read(path, kind).get("weights") if path.exists() else None
    name = None
    if tensors is not None:
        copies = {
            key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()
        }
        content = require_safetensors().save(copies)
        name = f"weights-{_digest(content)}.safetensors"
        write_file(path.with_name(name), content)
    header = {"format": f"gnnops {kind}", "version": VERSION} | ({"weights": name} if name else {})
    write_file(path, as_json(header | dict(record), 1).encode())
    if old not in (None, name):
        path.with_name(old).unlink(missing_ok=True)


def read(path: Path, kind: str) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: it is cut off, or is no JSON ({error})") from None
    if not isinstance(record, dict) or record.get("format") != f"gnnops {kind}":
        raise ValueError(f"{path}: it is not a gnnops {kind}")
    if record.get("version") != VERSION:
        raise ValueError(
            f"{path}: it has format version {record.get('version')}, and this gnnops reads "
            f"{VERSION}; upgrade gnnops"
        )
    if "weights" in record and not _TENSOR_FILE.fullmatch(str(record["weights"])):
        raise ValueError(f"{path}: {record['weights']!r} is not the name of a weights file")
    return record


def read_tensors(path: Path, record: Mapping[str, Any]) -> dict[str, Tensor]:
    file = path.with_name(record["weights"])
    content = file.read_bytes()
    if _digest(content) not in file.name:
        raise ValueError(f"{file}: it is cut off or changed, as its digest is not that in its name")
    return require_safetensors().load(content)


def require_same(
    path: Path,
    record: Mapping[str, Any],
    identity: Mapping[str, Any],
    keys: Iterable[str] | None = None,
) -> None:
    """Raises unless the run in `record` has this identity, or these keys of it."""
    stored, wanted = record.get("identity", {}), json.loads(as_json(dict(identity)))
    for key in keys or wanted | stored:
        if (then := stored.get(key)) != (now := wanted.get(key)):
            what = f"other {key}" if key in ("data", "splits") else f"{key} {then}, not {now}"
            raise ValueError(f"{path.parent}: it holds a run with {what}; choose another folder")


def fingerprint(*values: Any) -> str:
    """A digest of the tensors in `values`, and of the text of all else."""
    state = hashlib.sha256()
    for leaf in tree_leaves(values):
        if isinstance(leaf, Tensor):
            state.update(leaf.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        state.update(repr(leaf.shape if isinstance(leaf, Tensor) else leaf).encode())
    return state.hexdigest()[:16]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
