"""Tables of text: lists of words, their cues, and named columns."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from groundlab.config.reading import Reading, split_source
from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError, reading_option, some_of
from groundlab.norms.cells import read_rows
from groundlab.norms.reader import spell
from groundlab.norms.sheet import read_named_columns


def read_entries(path: Path, language: str, reading: Reading) -> list[str]:
    """One word on each line, or the word column of a table; in order, with any repeats."""
    rows = [cells for _, cells in read_rows(path, reading)]
    titles = [dimension_name(reading.word_column)] if reading.word_column else ["word", "words"]
    is_table = any(any(cells[1:]) for cells in rows)
    head = rows[: 20 if is_table else 1]  # in a plain list, "word" below the first line is a word
    places = ((row, column) for row, cells in enumerate(head) for column in range(len(cells)))
    start = next(((row, column) for row, column in places if dimension_name(rows[row][column]) in titles), None)
    if start is None and is_table:
        option = reading_option("word_column", "NAME")
        raise GroundlabError(
            f"{path} has several columns and none called `{titles[0]}`. Name one so, or give {option}."
        )
    row, column = start or (-1, 0)
    if words := spell([cells[column] for cells in rows[row + 1 :] if cells[column]], language):
        return words
    raise GroundlabError(f"{path} has no words. Put one on each line.")


def read_cues(path: Path, reading: Reading) -> dict[str, str]:
    """The `cue` of each `word`, which is in English; or nothing, if the table lacks either column."""
    if not any({"word", "cue"} <= set(map(str.lower, cells)) for _, cells in read_rows(path, reading)[:20]):
        return {}
    rows = _text_rows(path, reading, ["word", "cue"], [])
    pairs = dict.fromkeys((row["word"].lower(), row["cue"]) for row in rows)
    if twice := [word for word, count in Counter(word for word, _ in pairs).items() if count > 1]:
        raise GroundlabError(f"{path} has several cues for {some_of(twice)}. Keep one for each word.")
    return dict(list(pairs))


def read_text_columns(source: str | Path, required: Sequence[str], optional: Sequence[str]) -> list[dict[str, str]]:
    """The rows under the first line that names all the required columns."""
    name, reading = split_source(source)
    return _text_rows(Path(name), reading, required, optional)


def _text_rows(path: Path, reading: Reading, required: Sequence[str], optional: Sequence[str]) -> list[dict[str, str]]:
    sheet = read_named_columns(path, reading, required)
    rows = [dict(zip(sheet.names, cells, strict=True)) for cells in zip(*sheet.columns, strict=True)]
    for line, row in zip(sheet.lines, rows, strict=True):
        if not all(row[name] for name in required):
            raise GroundlabError(f"Line {line} of {path} lacks its {' or '.join(required)}. Fill it in.")
    return [{name: row.get(name, "") for name in (*required, *optional)} for row in rows]
