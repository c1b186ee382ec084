"""A moment of each fuzz target, without the sanitiser. `python -m tests.fuzz` is the long run."""

import gzip
import random
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnops.data import DataError, load, load_graph
from tests.data.helpers import saved
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_read_or_refused(name):
    outcomes = {TARGETS[name](random.Random(seed)) for seed in range(100)}
    assert outcomes == {True, False}


@given(
    name=st.sampled_from(["a.csv", "a.smi", "a.txt", "a.g6", "a.csv.gz", "a.zip"]),
    start=st.sampled_from([b"", b"smiles,y\n", b"1\n", b"\x1f\x8b", b"PK\3\4"]),
    content=st.binary(max_size=60) | st.text('C01 ,;"\n#', max_size=60).map(str.encode),
    read=st.sampled_from([load, load_graph]),
)
def test_noise_gives_data_or_one_line(tmp_path_factory, name, start, content, read):
    try:
        assert len(read(saved(tmp_path_factory.mktemp("noise"), name, start + content))) > 0
    except DataError as error:
        assert name in str(error) and "\n" not in str(error)


def test_compression_bombs_are_refused(tmp_path):
    with pytest.raises(DataError, match="expands to over 64 MiB"):
        load(saved(tmp_path, "a.csv.gz", gzip.compress(bytes(1 << 24)) * 32))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("T_graph_indicator.txt", bytes(65 << 20))
    with pytest.raises(DataError, match="expands to over 64 MiB"):
        load(tmp_path / "a.zip")
