"""Join tables by word, and say how many matched."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.reader import unnumbered
from groundlab.notices import tell


def match_words(words: Iterable[str], others: Iterable[str], name: str, required: bool = True) -> dict[str, str]:
    """Each word's entry among the others: its own spelling, or else the only one that differs in capitals alone."""
    words, others = list(words), dict.fromkeys(others)
    texts = {word: word if word in others else unnumbered(word) for word in words}
    exact = {word: text for word, text in texts.items() if text in others}
    taken = set(exact.values())
    spellings = Counter(other.lower() for other in others)
    spare = {other.lower(): other for other in others if other not in taken and spellings[other.lower()] == 1}
    rivals = Counter(text.lower() for text in set(texts.values()))
    by_case = {
        word: spare[text.lower()]
        for word, text in texts.items()
        if word not in exact and text.lower() in spare and rivals[text.lower()] == 1
    }
    if required and not exact and not by_case:
        raise GroundlabError(
            f"{name} ({some_of(others, 3)}) shares no word with the others ({some_of(words, 3)}). "
            "Check the language and the word column."
        )
    matched = exact | by_case
    unmatched = [word for word in words if word not in matched]
    tell(
        f"{len(matched):,} of {len(words):,} words match {Path(name).name}"
        + (f", {len(by_case):,} of them with other capitals" if by_case else "")
        + (f". Not there: {some_of(unmatched, 5)}." if unmatched else ".")
    )
    return {word: matched[word] for word in words if word in matched}


def joined(words: pd.Index, table: pd.DataFrame, name: str, required: bool = True) -> pd.DataFrame:
    """The table's row for each word, empty where it has none."""
    return table.reindex(words.map(match_words(words, table.index, name, required))).set_axis(words)


def with_same_words(ratings: pd.DataFrame) -> Iterator[tuple[list[str], np.ndarray, np.ndarray]]:
    """Dimensions that have ratings for the same words: their names, those words' places, and the ratings."""
    alike: dict[bytes, list[str]] = {}
    for dimension, values in ratings.items():
        alike.setdefault(values.notna().to_numpy().tobytes(), []).append(str(dimension))
    for dimensions in alike.values():
        rows = np.flatnonzero(ratings[dimensions[0]].notna())
        yield dimensions, rows, ratings[dimensions].to_numpy(float)[rows]
