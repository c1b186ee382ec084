"""Pictures of a graph with its nodes' weights."""

import io
from typing import Any

import numpy as np

from gnnops import plot
from gnnops._extras import require
from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.data.formats.smiles import molecule_of

_MOST_NAMED = 80  # nodes whose labels still fit into a picture


def draw_explanation(data: Dataset, graph: int, weights: Any, path: PathLike | None = None) -> Any:
    """Colours each node of `data[graph]` by its weight: red raises the output, and blue lowers it.

    RDKit draws a molecule, and NetworkX any other graph. It returns the Matplotlib figure, and
    saves it if there is a `path`, whose ending sets the format.
    """
    weights, batch = np.asarray(weights, float), data[graph]
    if weights.shape != (batch.num_nodes,):
        raise ValueError(
            f"graph {graph} has {batch.num_nodes} nodes, but there are {weights.size} weights"
        )
    figure = plot.new_figure(path or "shown.png", figsize=(7, 5))
    ax, most = figure.subplots(), float(np.abs(weights).max(initial=0)) or 1.0
    scale = require("matplotlib.cm", "plot").ScalarMappable(cmap="coolwarm")
    scale.set_clim(-most, most)
    name = data.origin.names[int(batch.row)] if data.origin and hasattr(batch, "row") else None
    if data.origin and data.origin.key == "smiles":
        ax.imshow(_molecule(str(name), scale.to_rgba(weights)))
    else:
        _graph(data, batch, scale.to_rgba(weights), ax)
    title = f"graph {graph}" if name is None else str(name)
    ax.set_title(title[:70] + "…" * (len(title) > 70), parse_math=False, fontsize="medium")
    ax.set_axis_off()
    figure.colorbar(scale, ax=ax, shrink=0.7, label="weight")
    if path is not None:
        plot.save(figure, path)
    return figure


def _molecule(smiles: str, colours: Any) -> Any:
    draw = require("rdkit.Chem.Draw.rdMolDraw2D", "smiles")
    canvas, atoms = draw.MolDraw2DCairo(1000, 750), list(range(len(colours)))
    canvas.drawOptions().useBWAtomPalette()
    canvas.drawOptions().fixedBondLength = 100  # at most, or one atom would fill the picture
    canvas.DrawMolecule(
        molecule_of(smiles),
        highlightAtoms=atoms,
        highlightBonds=[],
        highlightAtomColors={atom: tuple(colours[atom].tolist()) for atom in atoms},
        highlightAtomRadii=dict.fromkeys(atoms, 0.45),
    )
    canvas.FinishDrawing()
    return require("matplotlib.image", "plot").imread(io.BytesIO(canvas.GetDrawingText()))


def _graph(data: Dataset, batch: Any, colours: Any, ax: Any) -> None:
    import networkx as nx

    graph = nx.empty_graph(batch.num_nodes)
    graph.add_edges_from(batch.edge_index.T.tolist())
    places, size = nx.spring_layout(graph, seed=0), min(300, 15_000 / max(len(graph), 1))
    nx.draw(graph, places, ax, node_color=colours, node_size=size, edgecolors="grey", width=0.7)
    if len(graph) <= _MOST_NAMED:
        names: Any = list(graph)
        if batch.node_label is not None:
            names = [data.schema.node_vocabularies[0][c] for c in batch.node_label[:, 0].tolist()]
        for node, name in enumerate(names):
            ax.text(
                *places[node], str(name)[:8], ha="center", va="center", size=7, parse_math=False
            )
