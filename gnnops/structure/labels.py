"""One number for all the categorical features of a node or edge of a batch."""

import hashlib
from collections.abc import Sequence, Sized

import numpy as np
import torch
from torch import Tensor

from gnnops.data import Batch, Schema


def label_digests(batch: Batch, schema: Schema | None = None) -> tuple[Tensor, Tensor]:
    """[N] and [E] int64, which for the same labels agree between batches.

    Labels may come as codes or, as in PyG, as one-hot columns. Without a schema that says which
    columns those are, each graph decides for itself, by `one_hot_part`.
    """
    if schema is None:
        nodes, edges = (one_hot_part(batch, level, apart=True) for level in ("node", "edge"))
        batch = batch.extended(node_attr=nodes, edge_attr=edges)
    schema, graph = schema or Schema(), batch.graph
    of_nodes = batch.node_attr, batch.node_label, schema.node_attributes, schema.node_vocabularies
    of_edges = batch.edge_attr, batch.edge_label, schema.edge_attributes, schema.edge_vocabularies
    none = torch.zeros((), dtype=torch.long, device=graph.device)
    return (none + _digest(*of_nodes)).expand(graph.num_nodes), (none + _digest(*of_edges)).expand(
        graph.num_edges
    )


def one_hot_part(batch: Batch, level: str, apart: bool) -> Tensor | None:
    """The attributes of the nodes or edges, with zeros for those that hold anything but 0 and 1.

    With `apart`, no graph has a say in another. A lone column of ones is then taken for a weight.
    """
    if (attr := getattr(batch, f"{level}_attr")) is None:
        return None
    if not apart:
        return attr.where(((attr == 0) | (attr == 1)).all(0), 0)
    owner = batch.batch if level == "node" else batch.batch[batch.edge_index[0]]
    counts = torch.zeros(batch.num_graphs, attr.size(1), dtype=torch.long, device=attr.device)
    others = counts.index_add(0, owner, ((attr != 0) & (attr != 1)).long())
    zeros = counts.index_add(0, owner, (attr == 0).long())
    flags = others == 0
    flags &= (flags.sum(1, keepdim=True) > 1) | (zeros > 0)
    return attr.where(flags[owner], 0)


def _digest(
    attr: Tensor | None, codes: Tensor | None, continuous: int, vocabularies: Sequence[Sized]
) -> Tensor | int:
    if codes is None and attr is None:
        return 0
    if codes is None and attr is not None and vocabularies:
        blocks = attr[:, continuous:].split([len(values) for values in vocabularies], 1)
        codes = torch.stack([block.argmax(1) for block in blocks], 1)
    columns = (attr == 1).long() if codes is None else codes  # type: ignore[union-attr]
    # Saved N_k models hold these digests, so the factors come from no library's generator.
    stream = hashlib.shake_128(b"gnnops").digest(8 * columns.size(1))
    factors = torch.from_numpy(np.frombuffer(stream, "<i8") | 1)
    return (columns * factors.to(columns.device)).sum(1)  # modulo 2^64
