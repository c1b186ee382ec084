"""Writing so that a crash or a second program loses nothing."""

import glob
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gnnops._extras import require


def write_file(path: Path, content: bytes, replace: bool = True) -> None:
    with writing(path, replace) as file:
        file.write(content)


@contextmanager
def writing(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """A hidden file beside `path`. If all goes well, it is flushed and takes that name."""
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            path.touch(exist_ok=False)
        draft.replace(path)
        for stale in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.partial"):
            stale.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(f"{path}: it cannot be written ({error.strerror or error})") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other programs out of `folder`, and clears it of the drafts that a killed one left."""
    filelock = require("filelock", "save")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        advice = "wait until it ends, or choose another folder"
        raise BlockingIOError(f"{folder}: another program is training there; {advice}") from None
    except OSError as error:
        raise type(error)(f"{folder}: it cannot be written ({error.strerror or error})") from None
    with held:
        for below in ("", "*/run-*/", "*/run-*/checkpoint/"):
            for draft in folder.glob(f"{below}.*{'?' * 32}.partial"):
                draft.unlink()
        yield
