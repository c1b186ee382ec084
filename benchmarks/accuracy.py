"""Runs every row of the accuracy page, and prints its tables. It resumes from its output folder."""

import argparse
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import gnnops
from gnnops.data import Dataset, without_attributes
from gnnops.training.memory import keep_freed_memory


class Row(NamedTuple):
    family: str
    data: str
    model: str
    published: float | None
    features: str = "labels"  # or "all", or "random"


def _rows(
    family: str, model: str, features: str = "labels", **published: float | None
) -> list[Row]:
    return [
        Row(family, name.replace("_B", "-B"), model, value, features)
        for name, value in published.items()
    ]


_SMALL = "hidden=32:layers=3:lr=0.003"
_ASSAYS = {"ESOL": "rmse", "Lipophilicity": "rmse", "BBBP": "roc-auc", "BACE": "roc-auc"}
_ZINC = {
    "gsn+": None,
    "gsn+:hidden=96:cycles=12:epochs=400:batch-size=256:lr=0.004": None,
    "gsn:layers=4:epochs=200": 0.101,
    "autobahn:hidden=32:layers=2:blocks=1:epochs=35:batch-size=64": 0.106,
    "ppgn:hops=3:hidden=32:layers=4:epochs=50:batch-size=64": 0.079,
    "sswl+:hops=3:hidden=32:layers=5:epochs=80:batch-size=64": 0.070,
}
_CORA = "graphsnn-gcn,gcn,gat,sage,gin,gsn,id-gnn-fast,s3,gsn+,n1,graphsnn"
ROWS = [
    *(Row("ZINC", "ZINC", model, published) for model, published in _ZINC.items()),
    *_rows("assays", "gsn+", **dict.fromkeys([*_ASSAYS, "HIV"])),
    *_rows("assays", "forest", **dict.fromkeys(_ASSAYS)),
    *(Row("nodes", "Cora", model, None, "all") for model in _CORA.split(",")),
    *_rows("message passing", "gin:epochs=30", NCI1=78.5, PROTEINS=71.3, IMDB_BINARY=72.7),
    *_rows("message passing", "gin:epochs=100", ENZYMES=38.8),
    *_rows("kernels", "wl-kernel", NCI1=84.2, PROTEINS=72.6, ENZYMES=50.7, IMDB_BINARY=72.5),
    *_rows("kernels", "wl-oa-kernel", PROTEINS=73.2, ENZYMES=56.8, IMDB_BINARY=72.7),
    *_rows("kernels", "shortest-path-kernel", PROTEINS=75.6, ENZYMES=40.7, IMDB_BINARY=58.5),
    *_rows("kernels", "delta-2-lwl-kernel", PROTEINS=75.1, ENZYMES=56.6, IMDB_BINARY=73.3),
    *_rows("structure", "graphsnn:epochs=30", PROTEINS=76.8, IMDB_BINARY=77.9),
    *_rows("structure", "graphsnn:epochs=100", MUTAG=91.6),
    *_rows("marking", "id-gnn-fast:epochs=30", "all", PROTEINS=72.3),
    *_rows("marking", "id-gnn-fast:epochs=60", "all", ENZYMES=56.7),
    *_rows("marking", f"id-gnn-full:{_SMALL}:epochs=20", "all", ENZYMES=54.4),
    *_rows("topology", "togl:epochs=100", "random", PROTEINS=73.8),
    *_rows("topology", "togl:readout=mean:epochs=400", "random", ENZYMES=30.3),
    *_rows("topology", "gcn:epochs=100", "random", PROTEINS=68.8),
    *_rows("topology", "gcn:readout=mean:epochs=400", "random", ENZYMES=22.0),
    *_rows("topology", "filtration-curves", PROTEINS=74.5, BZR=85.6),
    *_rows("topology", "heat-curves", BZR=85.6),
    *_rows("consistency", "gin:epochs=30:consistency=0.5", PROTEINS=75.0, IMDB_BINARY=74.5),
    *_rows("synthetic", f"gin:{_SMALL}:epochs=10", EXP=None, csl=None),
    *_rows("synthetic", f"delta-2-lgnn:{_SMALL}:epochs=10:batch-size=8", EXP=None),
    *_rows("synthetic", "m1:hidden=32:epochs=10:batch-size=8", EXP=None),
    *_rows("synthetic", "delta-2-lgnn:hidden=32:epochs=30:batch-size=8", csl=None),
    *_rows("synthetic", "m1:hidden=32:epochs=30:batch-size=8", csl=None),
    *_rows("synthetic", "togl:epochs=50:lr=0.005", "all", necklaces=97.4),
    *_rows("synthetic", "togl:static:epochs=50:lr=0.005", "all", necklaces=66.3),
]
_FILES = {"EXP": "EXP.txt", "ZINC": "ZINC12k.csv.gz", "Cora": "ind.cora.x"}
_FILES |= {name: f"{name}.csv.gz" for name in (*_ASSAYS, "HIV")}
_PROTOCOLS: dict[str, dict[str, Any]] = {
    "ZINC": {},
    "EXP": {},
    "csl": {"folds": 3},
    "HIV": {"split": "scaffold"},
    "Cora": {},
    **{name: {"metric": metric} for name, metric in _ASSAYS.items()},
}
_NEED_FILES = ("EXP", *_ASSAYS)


def _load(row: Row, folder: Path | None) -> Dataset:
    """From `folder`, or by name."""
    source: Any = {"HIV": "ogbg-molhiv"}.get(row.data, row.data)
    if folder is not None and row.data not in gnnops.data.GENERATORS:
        name = _FILES.get(row.data, f"{row.data}.zip")
        source = next(folder.rglob(name), folder / name)
    if row.data == "Cora":
        return gnnops.data.load_graph(source if folder is None else _planetoid(source.parent))
    data = gnnops.data.load(source)
    if row.features == "random":
        return gnnops.data.with_random_features(data)
    return without_attributes(data) if row.features == "labels" else data


def _planetoid(raw: Path) -> Any:
    from torch_geometric.datasets import Planetoid

    with tempfile.TemporaryDirectory() as root:  # PyG writes beside the files
        shutil.copytree(raw, Path(root, "Cora", "raw"), copy_function=shutil.copyfile)
        return Planetoid(root, "Cora")


def _cells(row: Row, found: gnnops.training.Comparison) -> list[str]:
    (summary,) = found.models
    unit, digits = (100, 1) if found.metric == "accuracy" else (1, 3)
    score = f"{unit * summary.mean:.{digits}f}"
    score += f" ± {unit * summary.deviation:.{digits}f}" if summary.runs[1:] else ""
    features = {"labels": "", "all": ", with attributes", "random": ", random features"}
    metric = "" if found.metric == "accuracy" else f" {found.metric.upper()}"
    published = "" if row.published is None else f"{row.published:.{digits}f}"
    data = row.data + features[row.features]
    validation = f"{unit * fmean(run.validation for run in summary.runs):.{digits}f}"
    seconds = f"{summary.seconds:.0f}"
    return [row.family, f"`{row.model}`", data, score + metric, published, validation, seconds]


def plot(points: Sequence[tuple[str, float, float]], path: Path) -> None:
    """Each model's name, seconds for a run, and test error on ZINC."""
    figure = gnnops.plot.new_figure(path, figsize=(6, 3.4))
    ax = figure.subplots()
    for name, seconds, error in points:
        ax.plot(seconds / 60, error, "o", color="C0")
        ax.annotate(name, (seconds / 60, error), (0, 6), textcoords="offset points", ha="center")
    ax.set(xlabel="minutes of training", ylabel="test MAE on ZINC", xmargin=0.2, ymargin=0.15)
    ax.set_xlim(left=0)
    ax.grid(alpha=0.3)
    gnnops.plot.save(figure, path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with the data sets (default: download what has a name)"
    )
    parser.add_argument("--out", type=Path, default=Path("build/accuracy"), help="%(default)s")
    parser.add_argument("--only", default="", metavar="REGEX", help="of 'FAMILY MODEL DATA'")
    parser.add_argument("--repeats", type=int, default=3, help="of the rows without folds (3)")
    parser.add_argument("--plot", type=Path, help="draws the error on ZINC against the time")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    keep_freed_memory()
    print("| Family | Model | Data | Test | Published | Validation | Seconds |")
    print("|---|---|---|--:|--:|--:|--:|")
    points = []
    for row in ROWS:
        if (options.data or row.data not in _NEED_FILES) and re.search(
            options.only, f"{row.family} {row.model} {row.data}"
        ):
            protocol = _PROTOCOLS.get(row.data, {"folds": 10})
            found = gnnops.training.compare(
                [row.model],
                _load(row, options.data),
                device=options.device,
                folder=options.out / f"{row.data}-{row.features}",
                repeats=1 if "folds" in protocol else options.repeats,
                **protocol,
            )
            print(f"| {' | '.join(_cells(row, found))} |", flush=True)
            if row.data == "ZINC":
                seconds = found.best.seconds / options.repeats
                points.append(
                    (
                        row.model.split(":")[0] + "\ndefault" * (":" not in row.model),
                        seconds,
                        found.best.mean,
                    )
                )
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
