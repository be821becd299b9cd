"""A file as rows of tidy text: a workbook's sheet, or text with any usual separator."""

import csv
import io
import re
import unicodedata
import zipfile
from itertools import islice
from pathlib import Path

import pandas as pd

from groundlab.config.reading import Reading
from groundlab.errors import GroundlabError, reading_option, some_of
from groundlab.norms.numbers import is_number
from groundlab.notices import tell
from groundlab.paths import check_file, check_size, read_text

MAX_FILE_MB = 50
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_MAX_UNPACKED = 10  # a workbook's XML, in multiples of the limit
_COMMENT = re.compile(r"#\W|sep=")

Row = tuple[int, list[str]]  # a line's number, and its cells


def read_rows(path: Path, reading: Reading, max_mb: int = MAX_FILE_MB) -> list[Row]:
    """The rows that hold anything, trimmed and padded to one width."""
    check_file(path, max_mb)
    if path.suffix.lower() in WORKBOOKS:
        table = _read_workbook(path, reading.sheet, max_mb)
    else:
        table = _read_delimited(path, read_text(path, max_mb, reading.encoding))
    rows = [(line, _tidy_row(cells)) for line, cells in enumerate(table, 1)]
    comments = {line: cells for line, cells in rows if cells and _COMMENT.match(cells[0])}
    if with_numbers := [line for line, cells in comments.items() if any(map(is_number, cells))]:
        tell(f"{path.name}: these lines start with #, and are left out as comments: {some_of(with_numbers)}.")
    rows = [(line, cells) for line, cells in rows if any(cells) and line not in comments]
    width = max((len(cells) for _, cells in rows), default=0)
    if width * len(rows) > max_mb * 2**20:
        raise GroundlabError(f"{path} has {len(rows)} rows of up to {width} cells, which is no table of words.")
    return [(line, cells if len(cells) == width else cells + [""] * (width - len(cells))) for line, cells in rows]


def tidy(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\u2212", "-").replace("\u200b", "").replace("\ufeff", "")
    return " ".join(cell.split())


def _tidy_row(cells: list[str]) -> list[str]:
    whole = "".join(cells)
    return cells if whole.isascii() and whole.isprintable() and " " not in whole else list(map(tidy, cells))


def _read_workbook(path: Path, sheet: str | None, max_mb: int) -> list[list[str]]:
    from python_calamine import CalamineError

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()) // _MAX_UNPACKED, max_mb)
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    except (CalamineError, ValueError):
        raise GroundlabError(f"{path} is not a readable workbook. Save it again as .xlsx or CSV.") from None
    if sheet is not None:
        sheets, names = {name: own for name, own in sheets.items() if name.lower() == sheet.lower()}, list(sheets)
        if not sheets:
            raise GroundlabError(f"{path} has no sheet {sheet!r}. Use one of {some_of(names)}.")
    filled = {name: own.fillna("").to_numpy().tolist() for name, own in sheets.items() if not own.empty}
    tables = {name: rows for name, rows in filled.items() if len(rows[0]) > 1} or filled
    tables = {name: rows for name, rows in tables.items() if _mostly_with_numbers(rows[:200])} or tables
    if len(tables) > 1:
        option = reading_option("sheet", "NAME")
        raise GroundlabError(f"{path} has tables on several sheets ({some_of(tables)}). Choose one with {option}.")
    return next(iter(tables.values()), [])


def _read_delimited(path: Path, text: str) -> list[list[str]]:
    separator = _separator([line for line in text[:500_000].splitlines() if line.strip()][:200])
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=False))
    except csv.Error as error:
        raise GroundlabError(f"{path} is not a readable table ({error}). Look for a stray quotation mark.") from None
    if separator == " ":  # with spaces, nothing shows which cell of a short line is the empty one
        widths = [len(cells) - (cells[-1:] == [""]) for cells in rows]
        usual = max(set(widths) - {0}, key=widths.count)
        if short := [line for line, n in enumerate(widths, 1) if 1 < n < usual and line > widths.index(usual)]:
            raise GroundlabError(f"Line {short[0]} of {path} has too few cells. Write NA for any that is missing.")
    if '"' in text:  # an unclosed quotation swallows the lines after it
        swallowed = re.compile(rf"\n[^\n]*{re.escape(separator)}[^\n]*\d\s*(\n|$)")
        for line, cells in enumerate(rows, 1):
            if any("\n" in cell and separator in cell.split("\n")[0] and swallowed.search(cell) for cell in cells[:2]):
                raise GroundlabError(f"Line {line} of {path} has a stray quotation mark. Close or remove it.")
    return rows


def _separator(sample: list[str]) -> str:
    """The first mark that splits most lines, and best into numbers. The comma comes last, as it may be a decimal."""
    splits = {mark: [line.split(mark) for line in sample] for mark in "\t;|, "}
    usual = [mark for mark, rows in splits.items() if 2 * sum(len(cells) > 1 for cells in rows) > len(rows)]
    into_numbers = (mark for mark in usual if _mostly_with_numbers([cells[mark == " " :] for cells in splits[mark]]))
    return next(into_numbers, None) or next((mark for mark in usual if mark != " "), ",")


def _mostly_with_numbers(rows: list[list[str]]) -> bool:
    with_numbers = (any(is_number(cell.strip(' "')) for cell in islice(cells, 60)) for cells in rows)
    return 2 * sum(with_numbers) >= max(1, len(rows))
