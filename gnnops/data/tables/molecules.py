"""Tables with one molecule a row: as SMILES, or as lists of atom and bond types."""

import re
from pathlib import PurePosixPath

import numpy as np

from gnnops.data.columns import Column
from gnnops.data.dataset import Dataset
from gnnops.data.errors import listing
from gnnops.data.formats.smiles import Molecules, parse_all
from gnnops.data.pack import Features, encode, pack, undirected, with_origin
from gnnops.data.request import Request
from gnnops.data.schema import key_of
from gnnops.data.tables import fields
from gnnops.data.tables.roles import LISTS, Roles, assign, structural
from gnnops.data.tables.table import Table
from gnnops.data.targets import with_targets

_ID = re.compile(r"(.*_)?(id|name)|cid")


def read_molecules(table: Table, request: Request) -> Dataset:
    request.require_undirected(table.where)
    roles, before = structural(table, "molecules", request), np.flatnonzero(table.sound())
    smiles = table.columns[roles["smiles"][0]].to_pylist() if roles["smiles"] else None
    if roles[LISTS[0]]:
        found = _from_lists(table, roles)
    else:
        found = parse_all([smiles[row] for row in before])  # type: ignore[index]
    for place, cause in found.problems.items():
        table.report(before[place], cause)
    # Only now, as rows that are known to be bad, such as a line of totals, must sway no choice.
    roles, parsed = assign(table, "molecules", request), np.flatnonzero(table.sound())
    targets, marks = (
        fields.read_targets(table, roles, request),
        fields.read_marks(table, roles, request),
    )
    conditions = fields.Conditions.of(table, roles)
    notes = request.settle(table.where, table.problems, len(table), "rows")
    if odd := table.lines[before[found.unusual]].tolist():
        cause = f"{len(odd):,} molecules have unusual valences, and were read as written"
        notes.insert(0, f"{cause}: {table.unit}s {listing(odd)}")

    kept = table.sound()[parsed]
    sizes, counts = found.sizes[kept], found.bond_counts[kept]
    atoms, bonds = (np.flatnonzero(kept.repeat(n)) for n in (found.sizes, found.bond_counts))
    ends = found.ends[:, bonds] + (sizes.cumsum() - sizes).repeat(counts)
    index, order = undirected(ends, len(atoms))
    nodes, edges = (
        Features(None, encode([c.take(rows) for c in columns]), tuple(c.name for c in columns))
        for columns, rows in ((found.atoms, atoms), (found.bonds, bonds[order]))
    )
    name, nodes = (
        PurePosixPath(table.where).name,
        conditions.added(nodes, parsed[kept].repeat(sizes)),
    )
    data = pack(name.split(".")[0], sizes, index, nodes, edges, request.like)
    data = with_targets(data, targets and targets.take(parsed[kept]), request)
    data = fields.with_marks(data, marks, parsed[kept], "graph").with_notes(*notes)
    if smiles is None:
        return with_origin(data, table.unit, table.lines.tolist(), table.problems)
    ids = {n: column.to_pylist() for n, column in table.columns.items() if _ID.fullmatch(key_of(n))}
    further = {table.unit: table.lines.tolist(), **ids}
    return with_origin(data, "smiles", smiles, table.problems, further=further)


def _from_lists(table: Table, roles: Roles) -> Molecules:
    found: list[list[int]] = [[] for _ in LISTS]
    sizes, counts, problems = [], [], {}
    cells = (table.columns[roles[key][0]].filter(table.sound()).to_pylist() for key in LISTS)
    for place, row in enumerate(zip(*cells, strict=True)):
        words = [cell.split() for cell in row]
        if not all(word.isdecimal() and len(word) < 19 for own in words for word in own):
            problems[place] = f"{', '.join(LISTS)} must be whole numbers between spaces"
            continue
        types, sources, targets, kinds = lists = [list(map(int, own)) for own in words]
        if not len(sources) == len(targets) == len(kinds):
            problems[place] = f"{', '.join(LISTS[1:])} differ in length; the row may be cut off"
        elif not types:
            problems[place] = "there are no atoms"
        elif max(sources + targets, default=0) >= len(types):
            problems[place] = f"a bond names an atom outside 0 to {len(types) - 1}"
        else:
            sizes.append(len(types))
            counts.append(len(kinds))
            for whole, own in zip(found, lists, strict=True):
                whole += own
    arrays = (np.array(values, np.int64) for values in (sizes, counts, found[1:3]))
    labels = [Column.of(LISTS[0], found[0])], [Column.of(LISTS[3], found[3])]
    return Molecules(*arrays, *labels, problems, [])  # type: ignore[call-arg, arg-type]
