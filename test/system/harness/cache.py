"""Things that are built once and shared by every test process."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path
from typing import Callable, Iterable

REPOSITORY = Path(__file__).resolve().parents[3]
_CACHE = REPOSITORY / "build" / "test-cache"


def built_once(name: str, inputs: Iterable[Path], build: Callable[[Path], object]) -> Path:
    """The folder that `build(folder)` filled. It is built again when an input file changes."""
    digest = hashlib.sha256()
    for path in sorted(inputs):
        digest.update(path.name.encode() + path.read_bytes())
    folder = _CACHE / f"{name}-{digest.hexdigest()[:12]}"
    complete = folder / ".complete"
    _CACHE.mkdir(parents=True, exist_ok=True)
    # Read-only, since the file is root's after a suite that needs root.
    with open(os.open(_CACHE / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o666)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            complete.touch()
    return folder
