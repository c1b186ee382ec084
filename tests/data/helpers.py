"""What the tests of the readers share."""

OGB = {
    "raw/edge": "0,1\n1,2\n",
    "raw/num-node-list": "2\n1\n3\n",
    "raw/num-edge-list": "1\n0\n1\n",
    "raw/node-feat": "5,0\n7,0\n5,1\n6,0\n5,0\n5,0\n",
    "raw/edge-feat": "0\n3\n",
    "raw/graph-label": "0\n1\n0\n",
    "split/scaffold/train": "2\n",
    "split/scaffold/valid": "0\n",
    "split/scaffold/test": "1\n",
}


def saved(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def edges_of(batch):
    return sorted(map(tuple, batch.edge_index.T.tolist()))


def labels_of(data, level):
    """The values behind the codes, a tuple for each node or edge."""
    vocabularies, codes = (
        getattr(data.schema, f"{level}_vocabularies"),
        data.field(f"{level}_label"),
    )
    return [tuple(map(lambda own, code: own[code], vocabularies, row)) for row in codes.tolist()]


def targets_of(data, field="y"):
    """The classes by value, or the rows of numbers, with None for what is missing."""
    y = data.field(field)
    if y is None:
        return None
    if data.schema.classes is not None:
        return [None if code < 0 else data.schema.classes[code] for code in y.tolist()]
    return [[value if value == value else None for value in row] for row in y.tolist()]


def content(data):
    """All that was read, for comparing two ways of saving the same graphs."""
    tensors = {name: data.field(name) for name in ("node_attr", "edge_attr", "split", "node_split")}
    return {
        "sizes": data.sizes().tolist(),
        "edges": data.whole.edge_index.tolist(),
        "y": targets_of(data) or targets_of(data, "node_y"),
        **{name: values.tolist() for name, values in tensors.items() if values is not None},
        **{
            f"{level}_label": labels_of(data, level)
            for level in ("node", "edge")
            if data.field(f"{level}_label") is not None
        },
    }
