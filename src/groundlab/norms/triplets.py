"""People's odd-one-out judgments."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from groundlab.config.reading import split_source
from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError
from groundlab.norms.cells import Row, read_rows
from groundlab.norms.numbers import MISSING
from groundlab.norms.raw import RATER_HEADER
from groundlab.notices import tell

MAX_TRIPLETS_MB = 200
_ODD = (r"odd|odd_?(one|word|item).*", r"choice|chosen|response|answer|selected|antwort")  # the first is the surer
_SEAT = re.compile(r"[^\W\d_]*[._-]?[0-3]|(.*[._-])?([abc]|left|mid|middle|cent(re|er)|right|first|second|third)")


class Triplets(NamedTuple):
    words: list[str]
    trials: Int[np.ndarray, "trial 3"]  # places among the words, with the odd one last
    raters: Int[np.ndarray, " trial"] | None


def read_triplets(source: str | Path, language: str, items: list[str] | None, first_item: int | None) -> Triplets:
    """Three words or item numbers, then the odd one as one of them or as its position, and perhaps the rater."""
    name, reading = split_source(source)
    shown, odd, raters, lines = _triplet_columns(name, read_rows(Path(name), reading, MAX_TRIPLETS_MB))
    marks = [*MISSING, *map(str.lower, reading.missing)]
    unanswered = np.isin(np.char.lower(odd), marks) & (np.char.lower(shown) != np.char.lower(odd)[:, None]).all(axis=1)
    if unanswered.all():
        raise GroundlabError(f"{name} has no answers. Put the odd word of each trial in the column `odd`.")
    if unanswered.any():
        tell(f"{Path(name).name}: {unanswered.sum():,} trials with no answer are left out.")
    shown, odd, lines = shown[~unanswered], odd[~unanswered], lines[~unanswered]
    flat, labels = pd.factorize(np.char.lower(shown).ravel() if language == "en" else shown.ravel())
    codes = flat.reshape(-1, 3)
    if (repeats := (codes == np.roll(codes, 1, axis=1)).any(axis=1) | (shown == "").any(axis=1)).any():
        raise GroundlabError(f"Line {lines[repeats.argmax()]} of {name} has no three different words. Mend it.")
    order = (_odd_positions(name, shown, odd, lines)[:, None] + [1, 2, 3]) % 3
    words = list(map(str, labels))
    if all(word.isdecimal() for word in words):
        words = _numbered_items(name, np.array(words, dtype=int), items, first_item)
    by_rater = None if raters is None else pd.factorize(raters[~unanswered])[0]
    return Triplets(words, np.take_along_axis(codes, order, axis=1), by_rater)


def _triplet_columns(name: str, rows: list[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
    def roles(names: list[str]) -> tuple[list[int], list[int]]:
        odd = [place for pattern in _ODD for place, own in enumerate(names) if re.fullmatch(pattern, own)]
        return odd[:1], [place for place, own in enumerate(names) if _SEAT.fullmatch(own)]

    headers = enumerate(list(map(dimension_name, cells)) for _, cells in rows[:20])
    start, names = next(((row, own) for row, own in headers if roles(own)[0] and len(roles(own)[1]) > 1), (-1, []))
    rows = [row for row in rows[start + 1 :] if start < 0 or row[1] != rows[start][1]]
    if not rows or (not names and len(rows[0][1]) not in (4, 5)):
        raise GroundlabError(f"{name} needs a header such as word1,word2,word3,odd,rater, and a row for each trial.")
    cells, lines = np.array([cells for _, cells in rows]), np.array([line for line, _ in rows])
    if not names:
        tell(f"{Path(name).name} has no header: it is read as three items, the odd one, and any rater.")
        return cells[:, :3], cells[:, 3], cells[:, 4] if cells.shape[1] > 4 else None, lines
    odd, seats = roles(names)
    if len(seats) not in (2, 3):
        raise GroundlabError(f"{name} has {len(seats)} columns of words. Call the three word1, word2 and word3.")
    rater = next((place for place, own in enumerate(names) if RATER_HEADER.fullmatch(own)), None)
    return cells[:, (seats + odd)[:3]], cells[:, odd[0]], None if rater is None else cells[:, rater], lines


def _odd_positions(name: str, shown: np.ndarray, odd: np.ndarray, lines: np.ndarray) -> np.ndarray:
    is_odd = np.char.lower(shown) == np.char.lower(odd)[:, None]
    answers = np.char.replace(odd, ".0", "")
    given = set(answers.tolist())
    readings = [answers.astype(int) - first for first in (0, 1) if given <= set("0123"[first : first + 3])]
    readings += [(is_odd.astype(int) + (shown == odd[:, None])).argmax(axis=1)] if is_odd.any(axis=1).all() else []
    if any((own != readings[0]).any() for own in readings):
        raise GroundlabError(
            f"In {name}, the odd ones may be items, or positions from 0 or from 1. Give words, and the odd word."
        )
    if readings:
        return readings[0]
    is_position = np.isin(answers, ["1", "2", "3"])
    wrong = (~(is_position if is_position.sum() > is_odd.sum() else is_odd.any(axis=1))).argmax()
    raise GroundlabError(
        f"Line {lines[wrong]} of {name} has {str(odd[wrong])[:40]!r} as the odd one. Give one of its three, or 1 to 3."
    )


def _numbered_items(name: str, numbers: np.ndarray, items: list[str] | None, first: int | None) -> list[str]:
    if items is None:
        raise GroundlabError(f"{name} has numbers in place of words. Give the list that they count in as --items.")
    fitting = [
        own for own in (0, 1) if own <= numbers.min() and numbers.max() < len(items) + own and first in (None, own)
    ]
    if not fitting:
        raise GroundlabError(
            f"{name} counts from {numbers.min()} to {numbers.max()}, which does not fit the {len(items):,} items."
        )
    if len(fitting) > 1:
        raise GroundlabError(f"The numbers in {name} may count from 0 or from 1. Give --first-item 0 or 1.")
    return [items[number - fitting[0]] for number in numbers]
