"""Word vectors from a file: word2vec, fastText or GloVe text of any size, or a table with a word column."""

import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from groundlab.config.reading import Reading, split_source, with_options
from groundlab.errors import GroundlabError, some_of
from groundlab.norms.cells import WORKBOOKS, tidy
from groundlab.norms.numbers import counts_up, is_number
from groundlab.norms.reader import unnumbered
from groundlab.norms.registered import NORMS
from groundlab.norms.registry import load_table
from groundlab.notices import tell
from groundlab.paths import check_file, open_text

MAX_TABLE_MB = 200
_MAX_LINE = 2**20


def read_vectors(source: str | Path, words: Collection[str], language: str) -> pd.DataFrame:
    """A row for each entry that may be one of these words. Text is streamed, and only those are kept."""
    name, reading = split_source(source)
    path = Path(name)
    if {".bin", ".kv", ".model", ".npy", ".pkl"} & set(map(str.lower, path.suffixes)):
        raise GroundlabError(
            f"{name} is a binary file. Save the vectors as text, with a word and its numbers on a line."
        )
    if name not in NORMS:
        check_file(path, sys.maxsize)
    if path.is_file() and path.suffix.lower() not in WORKBOOKS and (shape := _text_shape(path, reading)):
        vectors = _read_text(path, reading, words, *shape)
    else:
        vectors = load_table(
            source if reading.missing else with_options(source, missing="none"), language, MAX_TABLE_MB
        ).ratings
    if len(gaps := vectors.index[np.flatnonzero(~np.isfinite(vectors.to_numpy()).all(axis=1))]):
        raise GroundlabError(
            f"In {name}, the vectors of {some_of(gaps)} have gaps. Fill them in, or remove those rows."
        )
    return vectors


def _text_shape(path: Path, reading: Reading) -> tuple[int | None, int] | None:
    """The number of words, if a first line gives it, and the vectors' length; or None for a table with a header."""
    with open_text(path, reading.encoding) as file:
        first = file.readline(_MAX_LINE).split()
    if len(first) == 2 and all(part.isdecimal() for part in first):
        return int(first[0]), int(first[1])
    is_vector = len(first) > 2 and all(map(is_number, first[1:])) and not counts_up(first[1:])
    return (None, len(first) - 1) if is_vector else None


def _read_text(path: Path, reading: Reading, words: Collection[str], stated: int | None, length: int) -> pd.DataFrame:
    wanted = {unnumbered(word).lower() for word in words}
    starts = wanted | {word.split(" ")[0] for word in wanted}  # an entry may have a space in it
    found: dict[str, np.ndarray] = {}
    repeated, n_entries = [], 0
    with open_text(path, reading.encoding) as file:
        for number, line in enumerate(file, 1):
            if line.isspace() or (number == 1 and stated is not None):
                continue
            n_entries += 1
            if _spelled(line[:200].split(maxsplit=1)[0] if line[:200].strip() else "").lower() not in starts:
                continue
            word, *cells = line.rsplit(maxsplit=length)
            try:
                vector = np.array(cells, dtype=np.float32).reshape(length)
            except ValueError:
                raise GroundlabError(f"Line {number} of {path} is not a word and {length} numbers. Mend it.") from None
            if (word := _spelled(word)) in found:
                repeated.append(word)
            elif word.lower() in wanted:
                found[word] = vector
            elif " " in word and is_number(word.rsplit(" ", 1)[1]):
                raise GroundlabError(f"Line {number} of {path} has more than {length} numbers. Mend it.")
    if repeated:
        tell(f"{path.name}: of several vectors for a word, the first is used: {some_of(repeated)}.")
    if stated not in (None, n_entries):
        tell(f"{path.name} says that it has {stated:,} words, and has {n_entries:,}. Was it cut short?")
    return pd.DataFrame(np.reshape(list(found.values()), (-1, length)), pd.Index(found, dtype=str))


def _spelled(entry: str) -> str:
    return tidy(entry.replace("_", " "))
