"""Which column of a table is what, for every task.

A role comes from the user's word, from a trained model, or from a header that leaves no doubt.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gnnops.data.columns import Column
from gnnops.data.errors import DataError, listing
from gnnops.data.request import Request
from gnnops.data.schema import key_of
from gnnops.data.tables.cells import as_numbers, is_numeric, names_rows
from gnnops.data.tables.table import Table, locate
from gnnops.data.targets import MOST_CLASSES, named_columns

Roles = dict[str, list[str]]
"""The names of the columns in each role. The targets are "y"."""

LISTS = ("atom_type", "bond_src", "bond_dst", "bond_type")
NEEDS = {
    "molecules": ("smiles",),
    "graphs": ("graph",),
    **dict.fromkeys(["nodes", "nodes of one graph", "labels", "features"], ("node",)),
    **dict.fromkeys(["edges", "edge list"], ("source", "target")),
}
"""The kinds of table, and the roles that each must have."""
_NAMES = {
    "smiles": "smiles canonical_smiles canonicalsmiles isomeric_smiles isomericsmiles "
    "smiles_string smile smi mol",
    "graph": "graph graph_id graphid graph_idx graph_index graph_name",
    "node": "node node_id nodeid id node_idx node_index node_name name",
    "source": "source src from source_id src_id from_id node1 node_1 id_1",
    "target": "target dst to target_id dst_id to_id node2 node_2 id_2 dest destination",
    "split": "split",
    "group": "group",
}
_TARGETS = ("y", "label", "target", "class")
_LINK = (*_TARGETS, "link", "linked", "is_link", "is_edge", "edge_label", "exists")
_BOOKKEEPING = re.compile(
    r"(.*_)?(id|idx|index|name|smiles|split|fold|mask)|unnamed:.*|level_0|\.\.\.1|num|no\.?|row|#"
    r"|(remark|comment|note|description)s?|cid|group|(is_)?(train|val|valid|test)"
)
_NO_END = re.compile(
    r"((edge|link|row|pair)_?)?(id|idx|index|num|no\.?|row|#)|unnamed:.*|level_0|\.\.\.1|date|year"
    r"|(.*_)?(weight|score|rating|time|timestamp|value|count|distance|length|type|sign|label)"
)
_ENDS = "a/b 1/2 0/1 u/v i/j x/y from/to source/target src/dst head/tail start/end"
_CATEGORY = re.compile(r"(.*_)?(label|type|category|element)|label_?\d+")


def header_test(kind: str, request: Request) -> Callable[[Sequence[str]], bool]:
    def fits(names: Sequence[str]) -> bool:
        found = _by_name(names, kind, request)
        return all(found[role] for role in NEEDS[kind]) or bool(found[LISTS[0]])

    return fits


def structural(table: Table, kind: str, request: Request, nodes: Any = None) -> Roles:
    """The columns that hold the graphs, and those that the user has named.

    `nodes` are the ids that the edges name, where the table lists nodes.
    """
    roles = _by_name(list(table.columns), kind, request)
    request.met.update(map(key_of, table.columns))
    if kind in ("edges", "edge list") and not (roles["source"] and roles["target"]):
        roles["source"], roles["target"] = ([name] for name in _ends(table, roles))
    if (
        nodes is not None
        and table.headed
        and not request.columns.get(key_of("".join(roles["node"])))
    ):
        roles["node"] = _node_column(table, roles["node"], _free(table, roles), nodes)
    if not roles[need := NEEDS[kind][0]] and not roles[LISTS[0]]:
        raise _unclear(table, f"no column is named {need}", f"NAME={need}")
    if not len(table) and kind not in ("edges", "edge list"):
        raise DataError(f"{table.where}: there are no rows below the header")
    return roles


def assign(
    table: Table,
    kind: str,
    request: Request,
    taken: Collection[str] = (),
    nodes: Any = None,
    given: Collection[str] = (),
) -> Roles:
    """The role of every column. `taken` are the keys of those that are to be no features, and
    `given` are the names of a model's features that another table supplies."""
    roles = structural(table, kind, request, nodes)
    if kind in ("molecules", "graphs", "labels", "nodes of one graph"):
        wanted = named_columns(table.where, _free(table, roles) + roles["category"], request)
        roles["y"] = _evident(table, _free(table, roles), kind) if wanted is None else wanted
    free = [name for name in _free(table, roles) if key_of(name) not in taken]
    if kind not in ("molecules", "graphs", "labels"):
        _features(table, roles, free, kind, request, given)
    if kind == "edge list" and not roles["link"]:  # it stays a feature for a node task
        flags = (as_numbers(table.values(name)) for name in free if key_of(name) in _LINK)
        roles["link"] = [one.name for one in flags if one.present() and one.is_binary()][:1]
    roles["unused"] = _free(table, roles)
    return roles


def _free(table: Table, roles: Roles) -> list[str]:
    used = {name for names in roles.values() for name in names}
    return [name for name in table.columns if name not in used]


def _by_name(names: Sequence[str], kind: str, request: Request) -> Roles:
    roles: Roles = defaultdict(list)
    keys = {key_of(name): name for name in names}
    own = {*NEEDS[kind], "split", "group", *["graph"] * (kind != "molecules")}
    for key, role in request.columns.items():
        if key in keys and (role in own or role not in _NAMES):
            roles[role].append(keys.pop(key))
    for role in sorted(own):
        known = _NAMES[role].split() + ["id", "name"] * (kind == "graphs" and role == "graph")
        roles[role] = roles[role] or [keys.pop(key) for key in [k for k in known if k in keys][:1]]
    if kind == "molecules" and all(key in keys for key in LISTS):
        roles.update({key: [keys[key]] for key in LISTS})
    return roles


def _unclear(table: Table, doubt: str, option: str) -> DataError:
    advice = f"say which with columns= (--columns {option})"
    return DataError(f"{table.where}: {doubt}; its columns are {table.listed()}; {advice}")


def _ends(table: Table, roles: Roles) -> list[str]:
    """Two columns that are named as a pair, or the only two that could hold nodes."""
    free = _free(table, roles)
    names = {key_of(name): name for name in free}
    pairs = [
        [name, names[other]]
        for key, name in names.items()
        for first, second in (pair.split("/") for pair in _ENDS.split())
        if (other := re.sub(f"(?<![a-z]){first}(?![a-z0-9])|{first}$", second, key)) != key
        and other in names
        and (key[:2] == "id" or not _NO_END.fullmatch(key[:-1].rstrip("_")))
    ]
    others = [name for key, name in names.items() if not _NO_END.fullmatch(key)]
    # A pair further back, such as x1 and x2 after user and item, may be two features.
    if pairs and {*pairs[0]} == {*others[:2]} and not roles["source"] + roles["target"]:
        return pairs[0]
    ends = roles["source"] + others + roles["target"]
    if len(ends) != 2 and len(ends := roles["source"] + free + roles["target"]) != 2:
        raise _unclear(table, "it is unclear which columns hold the nodes", "A=source,B=target")
    return ends


def _node_column(table: Table, named: list[str], free: list[str], nodes: Any) -> list[str]:
    """A column "id" that counts the rows may be no more than that, if another lists the nodes."""
    if named and (key_of(named[0]) != "id" or not _counts_rows(table, named[0])):
        return named
    fitting = list(named)
    for name in free:
        if key_of(name) not in _TARGETS and len(table.columns[name].unique()) == len(table):
            met = (locate(table.columns[name], nodes) >= 0).sum()
            same = named and table.columns[name].equals(table.columns[named[0]])
            fitting += [name] * bool(
                not same and (met == min(len(table), len(nodes)) or (met and not named))
            )
    if len(fitting) > 1 and not named:  # a counter is no id, nor is the class beside one
        fitting = [name for name in fitting if not _NO_END.fullmatch(key_of(name))]
    if len(fitting) != 1:
        doubt = f"any of {listing(fitting)} could hold" if fitting else "no column holds"
        raise _unclear(table, f"{doubt} the edges' ids, such as {nodes[:1].tolist()}", "NAME=node")
    return fitting


def _counts_rows(table: Table, name: str) -> bool:
    numbers = table.plain_numbers(name)
    return numbers is not None and len(table) > 4 and bool((np.diff(numbers) == 1).all())


def _evident(table: Table, free: list[str], kind: str) -> list[str]:
    """The columns that must be the targets, though nobody has said so."""
    names = [name for name in free if not _BOOKKEEPING.fullmatch(key_of(name))]
    named = [n for n in names if key_of(n) in _TARGETS and not _is_id(table.values(n))]
    if beside_features := kind == "nodes of one graph":  # whose targets are classes
        named = [n for n in named if not any(isinstance(v, float) for v in table.values(n).values)]
        named = [n for n in named if key_of(n) != "y" or "x" not in map(key_of, free)]
    if len(named) == 1 or (beside_features and not named):
        return named
    columns = [column for column in map(table.values, named or names) if column.present()]
    numeric = {column.name: as_numbers(column) for column in columns if is_numeric(column)}
    binary = [column for column in numeric.values() if column.is_binary()]

    def is_aside(column: Column) -> bool:
        """Text that names the rows; or that a 0/1 column condenses, as HIV_active does activity."""
        naming = _is_id(column) or (bool(numeric) and names_rows(column))
        return naming or (len(binary) == 1 and _determines(column, binary[0]))

    found = [c.name for c in columns if c.name in numeric or not is_aside(c)]
    if len(found) > 1 and (len(binary) < len(found) or beside_features):
        advice = "name one or more with targets= (--target)"
        raise DataError(f"{table.where}: any of {listing(found)} could be the target; {advice}")
    return found


def _is_id(column: Column) -> bool:
    return len(column.values) > MOST_CLASSES and names_rows(column)


def _determines(cause: Column, effect: Column) -> bool:
    known = effect.array(lambda value: value is not None, np.bool_)
    pairs = cause.codes[known] * len(effect.values) + effect.codes[known]
    return len(np.unique(pairs)) == len(np.unique(cause.codes[known]))


def _features(
    table: Table, roles: Roles, free: list[str], kind: str, request: Request, given: Collection[str]
) -> None:
    level = "node" if NEEDS[kind] == ("node",) else "edge"
    like, names = request.like, {key_of(name): name for name in table.columns}
    if (
        like is not None
        and level == "node"
        and {"random_features", "own_features"} & {*like.reading}
    ):
        return
    if like is not None and (known := like.columns(level)):
        known = tuple(n for n in known[0] if key_of(n) not in map(key_of, given)), known[1]
        if lacking := [name for name in known[0] + known[1] if key_of(name) not in names]:
            cause = f"the model needs the column {lacking[0]}, but there are {table.listed()}"
            raise DataError(f"{table.where}: {cause}")
        roles["attribute"], roles["category"] = ([names[key_of(n)] for n in own] for own in known)
        return
    roles["category"] = [name for name in roles["category"] if name not in roles["y"]]
    # These may say what is to be predicted, unless nothing is. Beside x, y is a coordinate.
    answers = ["target", "class"] + ["y"] * ("x" not in names)
    hidden = answers if kind in ("nodes of one graph", "features") and request.targets != [] else ()
    for name in free:
        if (key := key_of(name)) in hidden or _BOOKKEEPING.fullmatch(key):
            continue
        if _CATEGORY.fullmatch(key) or key == "class" or table.plain_numbers(name) is None:
            if (column := table.values(name)).present() and not _is_id(column):
                numeric = not (_CATEGORY.fullmatch(key) or key == "class") and is_numeric(column)
                roles["attribute" if numeric else "category"].append(name)
        elif len(table):
            roles["attribute"].append(name)
    for role in ("attribute", "category"):
        roles[role].sort(key=list(table.columns).index)
