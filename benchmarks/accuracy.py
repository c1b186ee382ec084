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
_CORA = "feature-dropout=0.5:weight-decay=0.0005"
ROWS = [
    *_rows("message passing", "gin:epochs=30", NCI1=78.5, PROTEINS=71.3, IMDB_BINARY=72.7),
    *_rows("message passing", "gin:epochs=100", ENZYMES=38.8),
    *_rows("message passing", "gin:edge-features=no:epochs=20:lr=0.003", ZINC=0.526),
    *_rows("message passing", "gin:epochs=60:lr=0.003", ZINC=0.138),
    *_rows("message passing", "gin:epochs=10", HIV=None),
    *_rows("message passing", f"gcn:{_CORA}", "all", Cora=81.5),
    *_rows("kernels", "wl-kernel", NCI1=84.2, PROTEINS=72.6, ENZYMES=50.7, IMDB_BINARY=72.5),
    *_rows("kernels", "wl-oa-kernel", PROTEINS=73.2, ENZYMES=56.8, IMDB_BINARY=72.7),
    *_rows("kernels", "shortest-path-kernel", PROTEINS=75.6, ENZYMES=40.7, IMDB_BINARY=58.5),
    *_rows("kernels", "delta-2-lwl-kernel", PROTEINS=75.1, ENZYMES=56.6, IMDB_BINARY=73.3),
    *_rows("tuples", f"delta-2-lgnn:{_SMALL}:epochs=20", ZINC=0.069, MUTAG=None),
    *_rows("tuples", f"ppgn:{_SMALL}:epochs=20", ZINC=0.079, MUTAG=None),
    *_rows("tuples", f"ppgn:{_SMALL}:epochs=50", ZINC=0.079),
    *_rows("Autobahn", f"autobahn:{_SMALL}:epochs=10", ZINC=0.106, MUTAG=None),
    *_rows("structure", "gsn:epochs=60:lr=0.003", ZINC=0.101),
    *_rows("structure", "gsn:epochs=200:lr=0.003", ZINC=0.101),
    *_rows("structure", "graphsnn:epochs=30", PROTEINS=76.8, IMDB_BINARY=77.9),
    *_rows("structure", "graphsnn:epochs=100", MUTAG=91.6),
    *_rows("marking", "id-gnn-fast:epochs=30", "all", PROTEINS=72.3),
    *_rows("marking", "id-gnn-fast:epochs=60", "all", ENZYMES=56.7),
    *_rows("marking", f"id-gnn-full:{_SMALL}:epochs=20", "all", ENZYMES=54.4),
    *_rows("marking", f"m1:{_SMALL}:epochs=20", MUTAG=None, PTC_MR=None),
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
_FILES = {"EXP": "EXP.txt", "ZINC": "ZINC12k.csv.gz", "HIV": "HIV.csv.gz", "Cora": "ind.cora.x"}
_PROTOCOLS: dict[str, dict[str, Any]] = {
    "ZINC": {},
    "EXP": {},
    "csl": {"folds": 3},
    "HIV": {"split": "scaffold"},
    "Cora": {"repeats": 10},
}


def _load(row: Row, folder: Path | None) -> Dataset:
    """From `folder`, or by name."""
    source: Any = {"HIV": "ogbg-molhiv"}.get(row.data, row.data)
    if folder is not None and row.data not in gnnops.data.GENERATORS:
        name = _FILES.get(row.data, f"{row.data}.zip")
        source = next(folder.rglob(name), folder / name)
    if row.data == "Cora":
        return gnnops.data.load_graph(
            source if folder is None else _planetoid(source.parent), normalize=True
        )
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


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with the data sets (default: download all but EXP)"
    )
    parser.add_argument("--out", type=Path, default=Path("build/accuracy"), help="%(default)s")
    parser.add_argument("--only", default="", metavar="REGEX", help="of 'FAMILY MODEL DATA'")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    keep_freed_memory()
    print("| Family | Model | Data | Test | Published | Validation | Seconds |")
    print("|---|---|---|--:|--:|--:|--:|")
    for row in ROWS:
        if (options.data or row.data != "EXP") and re.search(
            options.only, f"{row.family} {row.model} {row.data}"
        ):
            found = gnnops.training.compare(
                [row.model],
                _load(row, options.data),
                device=options.device,
                folder=options.out / f"{row.data}-{row.features}",
                **_PROTOCOLS.get(row.data, {"folds": 10}),
            )
            print(f"| {' | '.join(_cells(row, found))} |", flush=True)


if __name__ == "__main__":
    main()
