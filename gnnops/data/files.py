"""Bytes and text from files, folders and zips, with a limit on what compression may hide."""

import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from gnnops.data.errors import DataError

PathLike = str | os.PathLike[str]
TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".parquet", ".csv.gz", ".tsv.gz")
_ALWAYS_ALLOWED, _MOST_EXPANSION = 64 << 20, 100
_DAMAGE = (
    *(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, ValueError, OverflowError),
)


def decode(where: str, content: bytes) -> str:
    """Text as programs save it, in UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    from bs4.dammit import UnicodeDammit

    kinds = ["utf-8", "windows-1252", "latin-1"]
    text = UnicodeDammit(content, user_encodings=kinds).unicode_markup if content else ""
    if text is None or "\0" in text:
        raise DataError(f"{where}: it is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_file(path: Path) -> bytes:
    """The content of a file, unpacked if its name ends in .gz."""
    with _reported(path):
        content = path.read_bytes()
        return _unpacked(str(path), content, len(content))


def read_blocks(path: Path, size: int | None, last: bytes) -> Iterator[bytes]:
    """The same in blocks of about `size` bytes, each ending with a line that starts with `last`.

    There is one block if `size` is None, and for UTF-16, which cannot be cut by its bytes.
    """
    if size is None:
        yield read_file(path)
        return
    with _reported(path), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        stored, first = path.stat().st_size, True
        while (head := file.read(size)) or first:
            block, line, whole = io.BytesIO(head), None, b"\0" in head
            block.seek(len(head))
            while line is None or (
                line and (whole or not line.startswith(last) or line[-1:] != b"\n")
            ):
                block.write(line := file.readline(size))
                require_bounded(str(path), file.tell() if path.is_file() else 0, stored)
            yield block.getvalue()
            first = False


class Folder:
    """The files at any depth of a folder or a zip, found whatever their letter case."""

    def __init__(self, root: Path, deep: bool = True) -> None:
        self.root, self._zip = root, None
        with _reported(root):
            if root.is_dir():
                files = root.rglob("*") if deep else root.iterdir()
                names = [file.relative_to(root).as_posix() for file in files if file.is_file()]
            else:
                content = root.read_bytes()
                self._zip, self._size = zipfile.ZipFile(io.BytesIO(content)), len(content)
                names = self._zip.namelist()
        self.names = sorted(n for n in names if not PurePosixPath(n).name.startswith("."))

    def find(self, *endings: str) -> str | None:
        """The one file whose path ends in one of these lower-case names."""
        tails = tuple(f"/{ending}" for ending in endings)
        found = [name for name in self.names if f"/{name.lower()}".endswith(tails)]
        if len(found) > 1:
            raise DataError(f"{self.root}: it holds both {found[0]} and {found[1]}; keep one")
        return found[0] if found else None

    def table(self, stem: str) -> str | None:
        return self.find(*(stem + ending for ending in TABLE_ENDINGS))

    def read(self, name: str) -> tuple[str, bytes]:
        """Where the file is, for messages, and its content."""
        where = f"{self.root}/{name}"
        if self._zip is None:
            return where, read_file(self.root / name)
        with _reported(self.root):
            # These two unpack a whole block at once, however little is asked for.
            if self._zip.getinfo(name).compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
                raise DataError(f"{where}: it is packed with bzip2 or LZMA; unpack the zip first")
            with self._zip.open(name) as stream:
                return where, _unpacked(where, _bounded(where, stream, self._size), self._size)


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except _DAMAGE as error:
        kind = "zip" if path.suffix.lower() == ".zip" else "file"
        raise DataError(f"{path}: the {kind} is cut off, damaged or locked ({error})") from None
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror or error}") from None


def _unpacked(where: str, content: bytes, stored: int) -> bytes:
    if not where.lower().endswith(".gz"):
        return content
    return _bounded(where, gzip.GzipFile(fileobj=io.BytesIO(content)), stored)


def _bounded(where: str, stream: Any, stored: int) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        require_bounded(where, content.tell(), stored)
    return content.getvalue()


def require_bounded(where: str, size: int, stored: int) -> None:
    if size > (limit := max(_ALWAYS_ALLOWED, _MOST_EXPANSION * stored)):
        cause = f"it expands to over {limit >> 20} MiB from {stored:,} bytes"
        raise DataError(f"{where}: {cause}; if that is right, unpack it first")
