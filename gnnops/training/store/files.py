"""Records in JSON with tensors beside them, which a crash leaves as they were or complete."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from gnnops._extras import require
from gnnops._writing import write_file

VERSION = 2
_TENSOR_FILE = re.compile(r"[a-z]+-([0-9a-f]{16})\.safetensors")
TENSORS = {"weights", "coverage"}  # the keys of a record that name such a file
# The options under which a model has the form that it had in format 1.
_EARLIER_FORMS = {
    "autobahn": {"apart": False},
    "ppgn": {"skip": False},
    "graphsnn": {"joined": False},
}
_KEYS = {
    "model": ("weights", "model", "task", "metric", "options", "schema"),
    "checkpoint": ("weights", "identity", "seconds", "scaler", "history"),
    "run": ("identity", "result"),
}


def as_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN, so an undefined score is null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def require_safetensors() -> Any:
    return require("safetensors.torch", "save")


def write(
    path: Path, kind: str, record: Mapping[str, Any], **tensors: Mapping[str, Tensor]
) -> None:
    """Tensors go first, to files named by their digests, so renaming the JSON switches all."""
    old = read(path, kind) if path.exists() else {}
    header: dict[str, Any] = {"format": f"gnnops {kind}", "version": VERSION}
    for name, own in tensors.items():
        copies = {key: one.detach().to("cpu", copy=True).contiguous() for key, one in own.items()}
        content = require_safetensors().save(copies)
        header[name] = f"{name}-{_digest(content)}.safetensors"
        write_file(path.with_name(header[name]), content)
    write_file(path, as_json(header | dict(record), 1).encode())
    for name in (name for name in TENSORS if old.get(name) not in (None, header.get(name))):
        path.with_name(old[name]).unlink(missing_ok=True)


def read(path: Path, kind: str) -> dict[str, Any]:
    """The record, in the current format whichever it was written in."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: it is cut off, or is no JSON ({error})") from None
    if not isinstance(record, dict) or record.get("format") != f"gnnops {kind}":
        raise ValueError(f"{path}: it is not a gnnops {kind}")
    if record.get("version") not in range(1, VERSION + 1):
        cause = f"format version {record.get('version')}, and this gnnops reads up to {VERSION}"
        raise ValueError(f"{path}: it has {cause}; upgrade gnnops")
    for key in _KEYS[kind]:
        if key not in record or (key == "identity" and not isinstance(record[key], dict)):
            raise ValueError(f"{path}: it is damaged, as it lacks {key!r}")
    for name in (record[key] for key in TENSORS if key in record):
        if not _TENSOR_FILE.fullmatch(str(name)):
            raise ValueError(f"{path}: {name!r} is not the name of a weights file")
    try:
        return _from_format_1(record) if record["version"] == 1 else record
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: it is damaged ({error!r})") from None


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    options = record["identity" if "identity" in record else "options"]
    if "patterns" in options:
        options["templates"] = options.pop("patterns")
    options |= {key: None for key in ("runs", "probability") if options.get(key) == 0}
    name = str(options.get("model") or record["model"])
    options |= _EARLIER_FORMS.get(name.split("-")[0], {})
    if "conv" in options and options.get("edge_features"):
        options["edge_features"] = None
    if record["format"] == "gnnops run":
        options |= {"rules": 1}
    elif record["format"] == "gnnops model":
        record["schema"]["reading"] = {"dict": list(map(list, record["reading"].items()))}
        record["positive"] = 1
    return record


def read_tensors(path: Path, record: Mapping[str, Any], key: str = "weights") -> dict[str, Tensor]:
    file = path.with_name(record[key])
    content = file.read_bytes()
    if _digest(content) not in file.name:
        raise ValueError(f"{file}: it is cut off or changed, as its digest is not that in its name")
    return require_safetensors().load(content)


def require_same(
    path: Path, stored: Mapping[str, Any], identity: Mapping[str, Any], at_default: Collection[str]
) -> None:
    """Raises unless the stored run has this identity. It may predate the options `at_default`."""
    wanted = json.loads(as_json(dict(identity)))
    for key in wanted | dict(stored):
        if (then := stored.get(key)) != (now := wanted.get(key)) and (
            key in stored or key not in at_default
        ):
            what = (
                f"other {key}"
                if key in ("data", "splits", "code", "init")
                else f"{key} {then}, not {now}"
            )
            raise ValueError(f"{path.parent}: it holds a run with {what}; choose another folder")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
