"""Cells as numbers: decimal and thousands marks, and the marks and codes for a missing value."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from groundlab.errors import GroundlabError, reading_option

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "nil", "missing", "-", "--", "\u2013", "\u2014"}
MISSING |= {".", "?", "#", "#div/0!", "#null!", "#value!", "#num!", r"\n", "<na>", "n.a", "---", "undefined"}
_NUMBER = re.compile(r"[+-]?(?=[.,]?\d)[\d.,]*(?:[ '\u2019]\d{3}[\d.,]*)*(?:e[+-]?\d+)?(?: ?%)?", re.IGNORECASE)
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_LAST_MARK = re.compile(r"([.,])[^.,]*$")
_NINES = np.array([99, 999, 9999, 99999])
_MAX_CODES = 3


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def counts_up(cells: Sequence[str]) -> bool:
    return any(list(cells) == [str(start + step) for step in range(len(cells))] for start in (0, 1))


def holds_numbers(cells: Sequence[str], missing: Collection[str] = MISSING, share: float = 0.5) -> bool:
    """Whether most cells are numbers. One typing error must be reported, not turn a column into text."""
    given = [cell for cell in cells if cell.lower() not in missing]
    sample = given[:: max(1, len(given) // 1000)]
    return sum(map(is_number, sample)) >= max(1, share * len(sample))


def decimal_mark(path: Path, columns: Iterable[Sequence[str]], stated: str | None) -> str:
    """The mark that some number shows to be decimal: `1,234` alone could be either."""
    if stated:
        return "," if stated == "comma" else "."
    evidence: dict[str, str] = {}
    unclear: list[str] = []
    for column in columns:
        distinct = dict.fromkeys(column)
        # Once the point is known for the mark, only cells with a comma can say otherwise.
        cells = [cell for cell in distinct if "," in cell] if "." in evidence else distinct
        has_hundreds = not evidence and any(cell.isdigit() and len(cell) in (2, 3) for cell in distinct)
        for cell in cells:
            if not (mark := _LAST_MARK.search(cell)) or not is_number(cell):
                continue
            if not _GROUPED.fullmatch(cell):
                evidence.setdefault(mark[1], cell)
            elif cell.count(mark[1]) > 1:
                evidence.setdefault(",."[mark[1] == ","], cell)
            elif mark[1] == "," or has_hundreds:
                unclear.append(cell)
    option = reading_option("decimal", "point") + " or comma"
    if len(evidence) > 1:
        raise GroundlabError(f"{path} mixes decimal marks, as in {' and '.join(evidence.values())}. Use one of them.")
    if unclear and not evidence:
        raise GroundlabError(f"In {path}, {unclear[0]} may have a mark of decimals or thousands. Give {option}.")
    return next(iter(evidence), ".")


def to_numbers(
    path: Path, name: str, lines: Sequence[int], cells: Sequence[str], decimal: str, missing: Collection[str]
) -> np.ndarray:
    thousands = re.compile(rf"(?<=\d)[{',.'[decimal == ',']} '\u2019](?=\d{{3}}(\D|$))| ?%$")
    swap, values = str.maketrans(".,", ",.") if decimal == "," else {}, {}
    for cell in dict.fromkeys(cells):
        if cell.lower() in missing:
            values[cell] = np.nan
        elif decimal == "." and _PLAIN.fullmatch(cell):
            values[cell] = float(cell)
        elif _PLAIN.fullmatch(plain := thousands.sub("", cell).translate(swap)):
            values[cell] = float(plain)
        else:
            raise GroundlabError(
                f"Line {lines[cells.index(cell)]} of {path} has {cell[:40]!r} for {name}. Make it a number or empty, "
                f"or call it missing with {reading_option('missing', 'MARK')}."
            )
    numbers = np.array([values[cell] for cell in cells], dtype=float)
    return np.where(np.isin(numbers, [float(mark) for mark in missing if _PLAIN.fullmatch(mark)]), np.nan, numbers)


def missing_codes(values: np.ndarray) -> list[float]:
    """Whole numbers such as -99 or 999 that lie too far from all the others to be ratings."""
    distinct = np.unique(values[~np.isnan(values)])
    is_suspect = ((distinct <= -9) & (distinct % 1 == 0)) | np.isin(distinct, _NINES)
    suspects, rest = distinct[is_suspect], distinct[~is_suspect]
    if len(suspects) > _MAX_CODES or not len(rest):
        return []
    gap = np.maximum(rest[0] - suspects, suspects - rest[-1])
    is_far = (gap > 3 * (rest[-1] - rest[0])) & (gap > np.abs(suspects) / 2)
    return suspects[is_far | (np.isin(-suspects, [9, *_NINES]) & (rest[0] >= 0))].tolist()
