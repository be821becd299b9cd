"""Names for results, made from everything that shaped them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON-like values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def array_digest(array: np.ndarray) -> str:
    return digest(array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).hexdigest())


def stable_hash(value: object) -> int:
    return int(digest(value)[:15], 16)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_revision(folder: Path, patterns: Sequence[str]) -> str:
    """A revision for local weights, which are too large to hash on every run: names, sizes and times of change."""
    files = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    return "local-" + digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
