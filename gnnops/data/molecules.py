"""Tables with one molecule a row: as SMILES, or as lists of atom and bond types."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnops.data.columns import Column, Integers
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import decode, read_file
from gnnops.data.pack import pack, undirected
from gnnops.data.records import Records, key_of, listing, read_records
from gnnops.data.request import Request
from gnnops.data.roles import Features, GraphRows, with_origin
from gnnops.data.smiles import quiet_molecules

_SMILES = (
    *("smiles", "canonical_smiles", "canonicalsmiles", "isomeric_smiles", "isomericsmiles"),
    *("smiles_string", "smile", "smi", "mol"),
)
_ID = re.compile(r"(.*_)?(id|name)|cid")
_LISTS = ("atom_type", "bond_src", "bond_dst", "bond_type")


class _Parsed(NamedTuple):
    """The molecules of the rows that had no problem."""

    sizes: Integers
    bond_counts: Integers
    ends: Integers  # [2, bonds], counted within each molecule
    atoms: list[Column]
    bonds: list[Column]
    notes: list[str]


def read_molecules(path: Path, request: Request) -> Dataset:
    request.require_undirected(path)
    table = _read(path)
    if not len(table):
        raise DataError(f"{path}: there are no rows below the header")
    listed = all(key in table.columns for key in _LISTS)
    smiles = table.find(_SMILES)
    used = {smiles or "", *(_LISTS if listed else ())}
    parsed = _from_lists(table) if listed or not smiles else _from_smiles(table, smiles)
    before = table.sound()
    rows = GraphRows(table, used, request)
    notes = request.settle(str(path), table.problems, len(table), "rows")

    kept = np.isin(before, table.sound(), assume_unique=True)
    sizes, counts = parsed.sizes[kept], parsed.bond_counts[kept]
    atoms = np.flatnonzero(kept.repeat(parsed.sizes))
    bonds = np.flatnonzero(kept.repeat(parsed.bond_counts))
    ends = parsed.ends[:, bonds] + (sizes.cumsum() - sizes).repeat(counts)
    edge_index, order = undirected(ends, len(atoms))
    data = pack(
        path.name.split(".")[0],
        torch.from_numpy(sizes),
        torch.from_numpy(edge_index),
        **Features([], parsed.atoms, []).packed("node", atoms),
        **Features([], parsed.bonds, []).packed("edge", bonds[order]),
    )
    data = rows.attach(data, before[kept]).with_notes(*parsed.notes, *notes)
    if smiles is None:
        return with_origin(data, "line", table.lines.tolist(), table.problems)
    data = with_origin(data, "smiles", table.columns[smiles].cells(), table.problems)
    ids = (column for key, column in table.columns.items() if _ID.fullmatch(key))
    further = {"line": table.lines.tolist(), **{column.name: column.cells() for column in ids}}
    data.origin = data.origin and replace(data.origin, further=further)
    return data


def _read(path: Path) -> Records:
    where, content = str(path), read_file(path)
    if ".smi" in path.name.lower() and not path.name.lower().endswith((".csv", ".tsv")):
        lines = enumerate(decode(where, content).split("\n"), 1)
        words = {n: line.split()[0] for n, line in lines if line.strip()[:1] not in ("", "#")}
        if key_of(next(iter(words.values()), "").split(",")[0]) not in _SMILES:
            columns = {"smiles": Column.of("smiles", words.values())}  # the rest is a name
            numbers = np.array(list(words), np.int64)
            return Records(where, " ", columns, numbers, np.arange(len(words)), {})
    return read_records(where, content, [_SMILES], [(key,) for key in _LISTS])


def _from_smiles(table: Records, key: str) -> _Parsed:
    relaxed = []
    with quiet_molecules() as molecules:
        for row in table.sound():
            try:
                if not molecules.add(table.columns[key].cell(row)):
                    relaxed.append(table.lines[row])
            except ValueError as error:
                table.report(row, str(error))
    note = f"{len(relaxed):,} molecules have unusual valences, and were read as written"
    return _Parsed(
        np.array(molecules.sizes),
        np.array(molecules.bond_counts),
        molecules.ends(),
        *molecules.labels(),
        [f"{note}: lines {listing(relaxed)}"] if relaxed else [],
    )


def _from_lists(table: Records) -> _Parsed:
    found: list[list[Any]] = [[] for _ in _LISTS]
    sizes, counts = [], []
    for row in table.sound():
        words = [table.columns[key].cell(row).split() for key in _LISTS]
        if not all(word.isdecimal() and len(word) < 19 for own in words for word in own):
            table.report(row, f"{', '.join(_LISTS)} must be whole numbers between spaces")
            continue
        types, sources, targets, kinds = lists = [list(map(int, own)) for own in words]
        if not len(sources) == len(targets) == len(kinds):
            table.report(row, f"{', '.join(_LISTS[1:])} differ in length; the row may be cut off")
        elif not types:
            table.report(row, "there are no atoms")
        elif max(sources + targets, default=0) >= len(types):
            table.report(row, f"a bond names an atom outside 0 to {len(types) - 1}")
        else:
            sizes.append(len(types))
            counts.append(len(kinds))
            for whole, own in zip(found, lists, strict=True):
                whole += own
    return _Parsed(
        np.array(sizes, np.int64),
        np.array(counts, np.int64),
        np.array(found[1:3], np.int64),
        [Column.of(_LISTS[0], found[0])],
        [Column.of(_LISTS[3], found[3])],
        [],
    )
