"""A table's columns under their names, below any titles, and which of them holds the words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from groundlab.config.reading import Reading
from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError, reading_option, some_of
from groundlab.norms.cells import MAX_FILE_MB, Row, read_rows
from groundlab.norms.columns import find_column
from groundlab.norms.numbers import MISSING, counts_up, decimal_mark, holds_numbers, is_number, to_numbers
from groundlab.store.run import unescaped

WORD_HEADERS: tuple[str, ...] = (
    "word",
    "words",
    "noun",
    "cue",
    "concept",
    "item",
    "stimulus",
    "term",
    "lemma",
    "spelling",
    "token",
)
WORD_HEADERS += ("wort", "woord", "mot", "palabra", "parola", "palavra", "simplified", "词", "词语", "词汇")
_MAX_TITLE_ROWS = 50


@dataclass
class Sheet:
    path: Path
    reading: Reading
    titles: list[str]  # as the file spells them
    lines: list[int]
    columns: list[Sequence[str]]

    @cached_property
    def names(self) -> list[str]:
        return [dimension_name(unescaped(title)) for title in self.titles]

    @cached_property
    def missing(self) -> set[str]:
        return MISSING | {mark.lower() for mark in self.reading.missing}

    @cached_property
    def numeric(self) -> list[int]:
        return [index for index, cells in enumerate(self.columns) if holds_numbers(cells, self.missing)]

    def find(self, *names: str) -> int | None:
        return None if (name := find_column(self.names, *names)) is None else self.names.index(name)

    def require(self, name: str, role: str) -> int:
        if (index := self.find(name)) is None:
            raise GroundlabError(f"{self.path} has no column {name!r} for {role}. It has {some_of(self.titles, 12)}.")
        return index

    def numbers(self, indices: Sequence[int]) -> dict[str, np.ndarray]:
        if repeated := [name for name, count in Counter(self.names[i] for i in indices).items() if count > 1]:
            raise GroundlabError(f"{self.path} has several columns called {some_of(repeated)}. Name each its own way.")
        decimal = decimal_mark(self.path, (self.columns[i] for i in indices), self.reading.decimal)
        return {
            self.names[i]: to_numbers(self.path, self.names[i], self.lines, self.columns[i], decimal, self.missing)
            for i in indices
        }

    def named_word_column(self) -> int | None:
        if self.reading.word_column:
            return self.require(self.reading.word_column, "the words")
        places = (self.names.index(name) for name in WORD_HEADERS if name in self.names)
        texts = [index for index in places if index not in self.numeric]
        # `Item` may head codes such as A1.
        return next((i for i in texts if self.names[i] in ("word", "words") or not _are_codes(self.columns[i])), None)

    def word_column(self, but: Sequence[int | None] = ()) -> int:
        """By its name; else the only text, the only text that hardly repeats, or the start of the ratings' names."""
        if (named := self.named_word_column()) is not None:
            return named
        texts = [i for i, cells in enumerate(self.columns) if i not in (*self.numeric, *but) and any(cells)]
        texts = [index for index in texts if not _are_codes(self.columns[index])] or texts
        named_texts = [index for index in texts if self.names[index]] or texts[:1]
        distinct = [i for i in named_texts if 2 * len(set(self.columns[i])) > len(self.lines)]
        prefixes = [i for i in distinct if any(self.names[j].startswith(self.names[i] + "_") for j in self.numeric)]
        for choices in (named_texts, distinct, prefixes):
            if len(choices) == 1:
                return choices[0]
        among = f", of {some_of(self.titles[i] for i in texts)}" if texts else ""
        option = reading_option("word_column", "NAME")
        raise GroundlabError(f"It is unclear which column of {self.path} holds the words{among}. Give {option}.")


def _are_codes(cells: Sequence[str]) -> bool:
    return all(any(map(str.isdigit, cell)) for cell in cells if cell)


def read_sheet(path: Path, reading: Reading, max_mb: int = MAX_FILE_MB) -> Sheet:
    """A table that has numbers under a header of one row or two."""
    rows = read_rows(path, reading, max_mb)
    if len(rows) > 2 and rows[2][1][0].startswith('{"ImportId"'):
        del rows[1:3]  # Qualtrics puts its questions and their ids under the header
    head = [cells for _, cells in rows[:_MAX_TITLE_ROWS]]
    start = _header_row(head, {*WORD_HEADERS, dimension_name(reading.word_column or "word")})
    if start is None or not any(is_number(cell) for _, cells in rows[start + 1 :] for cell in cells):
        raise GroundlabError(
            f"{path} has no header above rows of numbers. It needs a line like `word,valence`, then a line for each "
            "word, separated by commas, semicolons or tabs. A cell holds one number: `3.2`, not `3.2 (1.1)`."
        )
    titles, below, header = head[start], rows[start + 1][1], [head[start]]
    if not below[0] and _is_names(below):
        header.append(below)  # statistics such as M and SD, or else units
        if (
            _repeats(below)
            or _repeats(titles)
            or any(own and not above for above, own in zip(titles, below, strict=True))
        ):
            titles = _joined(titles, below)
    elif start and _repeats(titles) and _is_names(head[start - 1]):
        titles = _joined(head[start - 1], titles)
    return _sheet(path, reading, titles, [row for row in rows[start + 1 :] if row[1] not in header])


def read_named_columns(path: Path, reading: Reading, required: Sequence[str]) -> Sheet:
    """The rows under the first line that names all the required columns. It need have no numbers."""
    rows = read_rows(path, reading)
    for start, (_, titles) in enumerate(rows[:-1]):
        if set(required) <= set(map(dimension_name, titles)):
            return _sheet(path, reading, titles, [row for row in rows[start + 1 :] if row[1] != titles])
    raise GroundlabError(f"{path} needs a header with {' and '.join(required)}, and rows under it.")


def _sheet(path: Path, reading: Reading, titles: list[str], body: list[Row]) -> Sheet:
    width = max(index for index, name in enumerate(titles) if name) + 1
    if (
        width < len(titles)
        and body
        and _has_row_names(titles[:width], [cells[0] for _, cells in body])
        and body[0][1][width]
    ):
        titles, width = ["", *titles], width + 1
    if overlong := [line for line, cells in body if any(cells[width:])]:
        raise GroundlabError(
            f"Line {overlong[0]} of {path} has more cells than the header. Name each column, and quote decimal commas."
        )
    columns: list[Sequence[str]] = list(zip(*(cells for _, cells in body), strict=True)) or [()] * width
    return Sheet(path, reading, titles[:width], [line for line, _ in body], columns[:width])


def _has_row_names(titles: list[str], first_column: list[str]) -> bool:
    """R leaves those out of the header. They are plain to see where they are numbers, or a matrix's columns."""
    return first_column in (titles, [str(row) for row in range(1, len(first_column) + 1)])


def _header_row(head: list[list[str]], word_headers: set[str]) -> int | None:
    """The last row of names before the numbers start; and of those, one that names the word column, if any does."""
    widths = [sum(cell.lower() not in MISSING for cell in cells) for cells in head]
    is_widest = [width >= max(widths[: row + 1]) for row, width in enumerate(widths)]
    names = [row for row, cells in enumerate(head) if _is_names(cells)]
    named = [row for row in names if is_widest[row] and word_headers & set(map(dimension_name, head[row]))]
    first_wide = next((row for row, width in enumerate(widths) if width + (not head[row][0]) > 2), None)
    if first_wide is not None and not named and _numbers_its_columns(head[first_wide]):
        return first_wide
    if not (choices := named or names):
        return None
    data = (row for row in range(choices[0], len(head)) if any(map(is_number, head[row])))
    end = next(data, len(head))
    return max((row for row in choices if row < end), key=lambda row: (widths[row], row))


def _is_names(cells: list[str]) -> bool:
    return sum(cell.lower() not in MISSING for cell in cells) > 1 and not any(map(is_number, cells))


def _numbers_its_columns(cells: list[str]) -> bool:
    """Such as `word,0,1,2`, above vectors or raters."""
    numbers = [cell for cell in cells if cell.lower() not in ("", *WORD_HEADERS)]
    return len(numbers) < len(cells) and counts_up(numbers)


def _repeats(cells: list[str]) -> bool:
    given = [cell for cell in cells if cell]
    return len(set(given)) < len(given)


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """`AROU` above `M`, `SD` and `N` gives AROU, AROU SD and AROU N."""
    groups = pd.Series(upper).replace("", None).ffill().fillna("")
    return [
        (group if group and below.lower() in ("m", "mean") else f"{group} {below}".strip()) if below else above
        for above, group, below in zip(upper, groups, lower, strict=True)
    ]
