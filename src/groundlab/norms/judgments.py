"""People's judgments of likeness: odd-one-out trials, and matrices or pairs of dissimilarities."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from groundlab.config.reading import split_source
from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError, reading_option, some_of
from groundlab.norms.cells import Row, read_rows
from groundlab.norms.lists import read_entries
from groundlab.norms.raw import RATER_HEADER
from groundlab.norms.reader import kept_apart, spell
from groundlab.norms.sheet import Sheet, read_sheet
from groundlab.notices import tell
from groundlab.paths import check_file

MAX_TRIPLETS_MB, MAX_MATRIX_MB, MAX_RDM_WORDS = 200, 400, 6000
_ODD = re.compile(r"odd.*|choice|chosen|response|answer|selected")
_SEAT = re.compile(
    r"(word|item|stim(ulus)?|object|concept|option|image|w)?[._-]?([0-3abc])|left|middle|right|first|second|third"
)
_PAIR = re.compile(r"(word|item|stim(ulus)?|w)[._-]?[12ab]")


class Triplets(NamedTuple):
    words: list[str]
    trials: Int[np.ndarray, "trial 3"]  # places among the words, with the odd one last
    raters: Int[np.ndarray, " trial"] | None


def check_rdm_size(n_words: int, remedy: str) -> None:
    if n_words > MAX_RDM_WORDS:
        raise GroundlabError(
            f"An RDM of {n_words:,} words has {n_words * (n_words - 1) // 2:,} pairs, and the limit is "
            f"{MAX_RDM_WORDS:,} words. {remedy}"
        )


def read_items(source: str | Path, language: str) -> list[str]:
    """The words that rows or numbers stand for, in order. Any that comes twice is kept apart."""
    name, reading = split_source(source)
    if name.lower().endswith(".mat"):
        words = spell([str(np.squeeze(cell)).strip() for cell in _from_matlab(Path(name), "OU").ravel()], language)
    else:
        words = read_entries(Path(name), language, reading)
    if (apart := kept_apart(words)) != words:
        tell(
            f"{Path(name).name}: entries of one spelling are kept apart: {some_of(sorted(set(apart) - set(words)), 4)}."
        )
    return apart


def read_triplets(source: str | Path, language: str, items: list[str] | None, first_item: int | None) -> Triplets:
    """Three words or item numbers, then the odd one as one of them or as its position, and perhaps the rater."""
    name, reading = split_source(source)
    shown, odd, raters, lines = _triplet_columns(name, read_rows(Path(name), reading, MAX_TRIPLETS_MB))
    if (unanswered := np.isin(odd, ["", "NA", "na", "NaN", "nan", "-"])).all():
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
    headers = ((row, list(map(dimension_name, cells))) for row, (_, cells) in enumerate(rows[:20]))
    start, names = next(
        (
            (row, own)
            for row, own in headers
            if any(map(_ODD.fullmatch, own)) and sum(bool(_SEAT.fullmatch(n)) for n in own) > 1
        ),
        (-1, []),
    )
    rows = [row for row in rows[start + 1 :] if start < 0 or row[1] != rows[start][1]]
    if not rows or (not names and len(rows[0][1]) not in (4, 5)):
        raise GroundlabError(f"{name} needs a header such as word1,word2,word3,odd,rater, and a row for each trial.")
    cells, lines = np.array([cells for _, cells in rows]), np.array([line for line, _ in rows])
    if not names:
        tell(f"{Path(name).name} has no header: it is read as three items, the odd one, and any rater.")
        return cells[:, :3], cells[:, 3], cells[:, 4] if cells.shape[1] > 4 else None, lines
    odd = [place for place, own in enumerate(names) if _ODD.fullmatch(own)][:1]
    seats = [place for place, own in enumerate(names) if _SEAT.fullmatch(own)]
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


def read_matrices(
    sources: Sequence[str | Path], language: str, items: list[str] | None
) -> tuple[list[str], Float[np.ndarray, "rater word word"]]:
    """One matrix for each rater, or just one. They are joined by word."""
    tables = [table for source in sources for table in _read_matrices(source, language, items)]
    words = list(dict.fromkeys(word for table in tables for word in table.index))
    if len(sources) > 1:
        n_everywhere = len(set.intersection(*(set(table.index) for table in tables)))
        tell(f"{n_everywhere:,} of {len(words):,} words are in all {len(tables)} matrices.")
    return words, np.stack([table.reindex(index=words, columns=words).to_numpy(float) for table in tables])


def _read_matrices(source: str | Path, language: str, items: list[str] | None) -> list[pd.DataFrame]:
    name, reading = split_source(source)
    path = Path(name)
    if path.suffix.lower() not in (".mat", ".npy"):
        sheet = read_sheet(path, reading)
        pair = [place for place, own in enumerate(sheet.names) if _PAIR.fullmatch(own)]
        return [_from_pairs(sheet, pair, language) if len(pair) == 2 else _from_square(sheet, language)]
    cells = _from_matlab(path, "fiu") if path.suffix.lower() == ".mat" else _from_numpy(path)
    if items is None:
        raise GroundlabError(f"{name} does not name its words. Give them, in its order, as --items.")
    n = len(items)
    if cells.ndim == 3 and cells.shape[1:] != (n, n):
        cells = np.moveaxis(cells, -1, 0)
    if cells.ndim not in (2, 3) or cells.shape[-2:] != (n, n):
        raise GroundlabError(
            f"{name} has the shape {cells.shape}, and there are {n} items. Give a square matrix of them."
        )
    return [_as_distances(name, pd.DataFrame(own, items, items, dtype=float)) for own in cells.reshape(-1, n, n)]


def _from_square(sheet: Sheet, language: str) -> pd.DataFrame:
    words = spell(sheet.columns[0], language)
    titles = spell(sheet.titles[1:], language)
    if sorted(words) != sorted(titles) or len(set(words)) < len(words):
        raise GroundlabError(
            f"{sheet.path} is no matrix with each word once in its header and its first column, "
            "and no table of pairs with columns word1 and word2. Make it one of them."
        )
    numbered = Sheet(sheet.path, sheet.reading, list(map(str, range(len(sheet.titles)))), sheet.lines, sheet.columns)
    cells = pd.DataFrame(numbered.numbers(range(1, len(sheet.titles))), words).set_axis(titles, axis=1)
    return _as_distances(str(sheet.path), cells[words])


def _from_pairs(sheet: Sheet, pair: list[int], language: str) -> pd.DataFrame:
    chosen = [sheet.require(name, "the values") for name in sheet.reading.columns]
    named = (i for i in chosen or sheet.numeric if re.match("sim|related|dis(sim|t)", sheet.names[i]))
    if (column := next(named, None)) is None:
        option = reading_option("columns", "NAME")
        raise GroundlabError(
            f"{sheet.path} needs a column whose name starts with `sim` or `dist`. Choose one with {option}."
        )
    is_similarity = not sheet.names[column].startswith("dis")
    tell(f"{sheet.path.name}: {sheet.titles[column]} is read as {'similarity' if is_similarity else 'dissimilarity'}.")
    values = sheet.numbers([column])[sheet.names[column]] * (-1 if is_similarity else 1)
    codes, words = pd.factorize(np.array(spell([*sheet.columns[pair[0]], *sheet.columns[pair[1]]], language)))
    check_rdm_size(len(words), "Give fewer pairs.")
    means = pd.Series(values).groupby(list(np.sort(codes.reshape(2, -1), axis=0))).mean()
    if len(means) < len(values):
        tell(f"{sheet.path.name}: {len(values) - len(means):,} rows repeat a pair, and are averaged with it.")
    cells = np.full((len(words), len(words)), np.nan)
    first, second = (means.index.get_level_values(level) for level in (0, 1))
    cells[first, second] = cells[second, first] = means
    return pd.DataFrame(cells, words.tolist(), words.tolist())


def _as_distances(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Whole, from one triangle if need be, and with larger for less alike."""
    cells = table.to_numpy(float, copy=True)
    upper = np.triu(np.ones(cells.shape, dtype=bool), 1)
    for side in (upper, upper.T):
        if not np.nan_to_num(cells[side]).any():
            cells[side] = cells.T[side]
    if not np.allclose(cells, cells.T, rtol=1e-4, equal_nan=True) or np.isinf(cells).any():
        raise GroundlabError(f"{name} is not symmetric and finite. Give one value for each pair, or one triangle.")
    if np.nan_to_num(cells.diagonal()).all() and cells.diagonal().min() >= np.nanmax(cells[upper]) - 1e-9:
        tell(f"{Path(name).name} is largest on its diagonal, so it is read as similarities.")
        cells = cells.diagonal().max() - cells
    return pd.DataFrame(cells, table.index, table.index)


def _from_matlab(path: Path, kinds: str) -> np.ndarray:
    from scipy.io.matlab import MatReadError, loadmat

    check_file(path, MAX_MATRIX_MB)
    try:
        variables = {key: own for key, own in loadmat(path).items() if isinstance(own, np.ndarray)}
    except (MatReadError, ValueError, NotImplementedError, OSError):
        raise GroundlabError(f"{path} is not a MATLAB file of version 7 or earlier. Save it with '-v7'.") from None
    if len(found := [own for own in variables.values() if own.dtype.kind in kinds and own.size > 1]) != 1:
        what = "list of words" if "O" in kinds else "matrix"
        raise GroundlabError(f"{path} must hold one {what}, and has {some_of(variables)}. Save that one alone.")
    return found[0]


def _from_numpy(path: Path) -> np.ndarray:
    check_file(path, MAX_MATRIX_MB)
    try:
        return np.load(path, allow_pickle=False).astype(float)
    except (ValueError, EOFError):
        raise GroundlabError(f"{path} is not an array of numbers. Save it again with numpy.save.") from None
