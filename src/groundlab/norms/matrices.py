"""People's dissimilarities, as matrices or pairs; and the lists of items that matrices and triplets refer to."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from groundlab.config.reading import Reading, split_source
from groundlab.errors import GroundlabError, some_of
from groundlab.norms.lists import read_entries
from groundlab.norms.reader import kept_apart, spell, without_codes
from groundlab.norms.sheet import Sheet, read_sheet
from groundlab.notices import tell
from groundlab.paths import check_file

MAX_MATRIX_MB, MAX_RDM_WORDS = 400, 6000
_PAIR = re.compile(r"(word|item|stim(ulus)?|w)[._-]?[12ab]")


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


def read_matrices(
    sources: Sequence[str | Path], language: str, items: list[str] | None, similarity: bool | None = None
) -> tuple[list[str], Float[np.ndarray, "rater word word"]]:
    """One matrix for each rater, or just one. They are joined by word."""
    tables = [table for source in sources for table in _read_matrices(source, language, items, similarity)]
    words = list(dict.fromkeys(word for table in tables for word in table.index))
    if len(sources) > 1:
        n_everywhere = len(set.intersection(*(set(table.index) for table in tables)))
        tell(f"{n_everywhere:,} of {len(words):,} words are in all {len(tables)} matrices.")
    return words, np.stack([table.reindex(index=words, columns=words).to_numpy(float) for table in tables])


def _read_matrices(
    source: str | Path, language: str, items: list[str] | None, similarity: bool | None
) -> list[pd.DataFrame]:
    name, reading = split_source(source)
    path = Path(name)
    if path.suffix.lower() in (".mat", ".npy", ".npz"):
        tables = _from_array(path, items)
    else:
        sheet = read_sheet(path, reading)
        if len(pair := [place for place, own in enumerate(sheet.names) if _PAIR.fullmatch(own)]) == 2:
            return [_from_pairs(sheet, pair, language, similarity)]
        tables = [_from_square(sheet, language)]
    return [_as_distances(path, reading, table, similarity) for table in tables]


def _from_array(name: Path, items: list[str] | None) -> list[pd.DataFrame]:
    cells = _from_matlab(name, "fiu") if name.suffix.lower() == ".mat" else _from_numpy(name)
    if items is None:
        raise GroundlabError(f"{name} does not name its words. Give them, in its order, as --items.")
    n = len(items)
    if cells.ndim == 3 and cells.shape[1:] != (n, n):
        cells = np.moveaxis(cells, -1, 0)
    if cells.ndim not in (2, 3) or cells.shape[-2:] != (n, n):
        raise GroundlabError(
            f"{name} has the shape {cells.shape}, and there are {n} items. Give a square matrix of them."
        )
    return [pd.DataFrame(own, items, items, dtype=float) for own in cells.reshape(-1, n, n)]


def _from_square(sheet: Sheet, language: str) -> pd.DataFrame:
    words = spell(sheet.columns[0], language)
    titles = spell(sheet.titles[1:], language)
    if sorted(words) != sorted(titles) or len(set(words)) < len(words):
        raise GroundlabError(
            f"{sheet.path} is no matrix with each word once in its header and its first column "
            f"(look at {some_of(sorted(set(words) ^ set(titles)) or ['repeats'], 3)}), "
            "and no table of pairs with columns word1 and word2. Make it one of them."
        )
    numbered = Sheet(
        sheet.path,
        sheet.reading,
        [f"column {n} ({own})" for n, own in enumerate(sheet.titles, 1)],
        sheet.lines,
        sheet.columns,
    )
    cells = pd.DataFrame(numbered.numbers(range(1, len(sheet.titles))), words).set_axis(titles, axis=1)
    return cells[words]


def _from_pairs(sheet: Sheet, pair: list[int], language: str, similarity: bool | None) -> pd.DataFrame:
    offered = [sheet.require(name, "the values") for name in sheet.reading.columns] or sheet.numeric
    named = [index for index in offered if re.match("sim|related|dis(sim|t)", sheet.names[index])]
    if not named and (len(offered) != 1 or similarity is None):
        raise GroundlabError(
            f"In {sheet.path}, no column's name starts with `sim` or `dist`. "
            "Choose one with --columns, and give --similarity or --dissimilarity."
        )
    name = sheet.names[column := (named or offered)[0]]
    values = without_codes(pd.DataFrame(sheet.numbers([column])), sheet.path, sheet.reading)[name].to_numpy()
    values = values * _sign(sheet.path, name, not name.startswith("dis") if similarity is None else similarity)
    codes, words = pd.factorize(np.array(spell([*sheet.columns[pair[0]], *sheet.columns[pair[1]]], language)))
    check_rdm_size(len(words), "Give fewer pairs.")
    means = pd.Series(values).groupby(list(np.sort(codes.reshape(2, -1), axis=0))).mean()
    if len(means) < len(values):
        tell(f"{sheet.path.name}: {len(values) - len(means):,} rows repeat a pair, and are averaged with it.")
    cells = np.full((len(words), len(words)), np.nan)
    first, second = (means.index.get_level_values(level) for level in (0, 1))
    cells[first, second] = cells[second, first] = means
    return pd.DataFrame(cells, words.tolist(), words.tolist())


def _sign(path: Path, what: str, is_similarity: bool) -> int:
    kind, other = ("similarity", "dissimilarity")[:: 1 if is_similarity else -1]
    tell(f"{path.name}: {what} is read as {kind}. If it is not, give --{other}.")
    return -1 if is_similarity else 1


def _as_distances(name: Path, reading: Reading, table: pd.DataFrame, similarity: bool | None) -> pd.DataFrame:
    """Whole, from one triangle if need be, and with larger for less alike."""
    values = without_codes(pd.DataFrame({"the matrix": table.to_numpy(float).ravel()}), name, reading)
    cells = values.to_numpy(copy=True).reshape(table.shape)
    upper = np.triu(np.ones(cells.shape, dtype=bool), 1)
    for side in (upper, upper.T):
        if not np.nan_to_num(cells[side]).any():
            cells[side] = cells.T[side]
    if not np.allclose(cells, cells.T, rtol=1e-4, equal_nan=True) or np.isinf(cells).any():
        raise GroundlabError(f"{name} is not symmetric and finite. Give one value for each pair, or one triangle.")
    if similarity is None:
        similarity = bool(np.nan_to_num(cells.diagonal()).all() and cells.diagonal().min() >= np.nanmax(cells) - 1e-9)
    if _sign(name, "the matrix", similarity) < 0:
        cells = np.nanmax(cells) - cells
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
    except (ValueError, EOFError, AttributeError):
        raise GroundlabError(f"{path} is not an array of numbers. Save it again with numpy.save.") from None
