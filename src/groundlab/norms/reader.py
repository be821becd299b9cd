"""The one reader of word tables: a row for each word, and a column for each rating."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from groundlab.config.reading import Reading
from groundlab.errors import GroundlabError, reading_option, some_of
from groundlab.norms.cells import MAX_FILE_MB
from groundlab.norms.columns import ACTIONS, PERCEPTUAL, dimensions_among, find_column, is_modality, modalities_in
from groundlab.norms.composites import COMPOSITES, composites
from groundlab.norms.numbers import holds_numbers, missing_codes
from groundlab.norms.sheet import Sheet, read_sheet
from groundlab.notices import tell
from groundlab.store.run import unescaped

_ROW_NUMBERS = re.compile(r"|#|index|no\.?|nr\.?|row|item|(.*_)?id|line_in_source|unnamed:_0|编号|序号")
_SUMMARY_NAMES = {
    "sum": "total,totals,grand total,sum,summe,gesamt,合计",
    "mean": "mean,means,average,avg,m,mittelwert,moyenne,media,平均,平均值",
    "std": "sd,std,stdev,标准差",
    "sem": "se,sem",
    "count": "n,count",
} | {name: name for name in ("median", "min", "max")}
SUMMARIES = {name: statistic for statistic, names in _SUMMARY_NAMES.items() for name in names.split(",")}


@dataclass(frozen=True)
class WordTable:
    name: str
    language: str
    numbers: pd.DataFrame  # every column of numbers, by word
    texts: pd.DataFrame  # the other columns, such as a part of speech
    dimensions: list[str]  # the columns that are analysed

    @property
    def ratings(self) -> pd.DataFrame:
        return self.numbers[self.dimensions]

    @property
    def profile(self) -> pd.DataFrame:
        """The ratings of the senses and effectors under their usual names, or no column."""
        return pd.DataFrame({own: self.numbers[name] for own, name in modalities_in(self.numbers).items()})

    def tell_profile(self) -> None:
        """If some senses or effectors were not found, a column may hold one under an unknown name."""
        if 0 < len(found := modalities_in(self.dimensions)) < min(len(PERCEPTUAL + ACTIONS), len(self.dimensions)):
            tell(f"{Path(self.name).name}: the senses and effectors are these alone: {some_of(found.values(), 11)}.")

    def of_words(self, words: pd.Index) -> "WordTable":
        return replace(self, numbers=self.numbers.loc[words], texts=self.texts.loc[words])

    def choose(self, wanted: Sequence[str]) -> "WordTable":
        """With these dimensions: columns, composites of the senses, or `all` and `composites` for every one."""
        if not wanted:
            return self
        columns, made = self.numbers.columns.tolist(), composites(self.profile)
        chosen: dict[str, pd.Series] = {}
        for name in wanted:
            if found := find_column(columns, name):
                chosen[found] = self.numbers[found]
            elif found := find_column(made, name):
                chosen[found] = made[found]
            elif name.lower() == "all" or (name.lower() == "composites" and len(made)):
                chosen |= {
                    str(own): values for own, values in (self.numbers if name.lower() == "all" else made).items()
                }
            else:
                why = " Composites need ratings on five senses." * (name.lower() in (*COMPOSITES, "composites"))
                choices = some_of([*columns, *made], 30)
                raise GroundlabError(
                    f"{self.name} has no column of numbers called {name!r}.{why} Use some of {choices}."
                )
        if chosen.keys() - set(columns):
            self.tell_profile()
        numbers = pd.DataFrame({own: self.numbers[own] for own in columns} | chosen)
        return replace(self, numbers=numbers, dimensions=list(chosen))


def read_table(path: Path, language: str, reading: Reading, max_mb: int = MAX_FILE_MB) -> WordTable:
    """Every column of numbers is a dimension, but for row numbers and for SDs and counts."""
    sheet = read_sheet(path, reading, max_mb)
    word_column = sheet.word_column()
    numbers, texts = word_rows(sheet, word_column, spell(sheet.columns[word_column], language))
    numbers, texts = _one_row_each(path, without_codes(numbers, path, reading), texts, reading.duplicates)
    if texts.shape[1] and not reading.word_column and sheet.names[word_column] not in ("word", "words"):
        tell(f"{path.name}: the words are those of the column {sheet.titles[word_column] or word_column + 1}.")
    return WordTable(str(path), language, numbers, texts, dimensions_among(numbers.columns.tolist()))


def word_rows(
    sheet: Sheet, word_column: int, words: Sequence[str], labels: Sequence[int] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that have a number, by word: their numbers, and their text. `labels` count as text."""
    others = [index for index in range(len(sheet.names)) if index != word_column]
    numeric = [index for index in others if index in sheet.numeric and index not in labels]
    rated = [index for index in numeric if not _ROW_NUMBERS.fullmatch(sheet.names[index])]
    if not rated:
        raise GroundlabError(f"{sheet.path} has no named column of numbers. Give a word column and one per rating.")
    texts = [index for index in others if index not in numeric]
    if mixed := [
        sheet.titles[i] for i in texts if i not in labels and holds_numbers(sheet.columns[i], sheet.missing, 0.1)
    ]:
        tell(f"{sheet.path.name}: these columns hold more text than numbers, and are no ratings: {some_of(mixed)}.")
    index = pd.Index(words, name="word", dtype=str)
    numbers = pd.DataFrame(sheet.numbers(_readable(sheet, rated)), index)
    has_number = numbers.notna().any(axis=1).to_numpy()
    if (unnamed := has_number & (index == "")).any():
        line = sheet.lines[unnamed.argmax()]
        raise GroundlabError(f"Line {line} of {sheet.path} has ratings and no word. Add the word or remove the line.")
    if len(unrated := index[~has_number & (index != "")]):
        tell(f"{sheet.path.name}: rows with no number are left out: {some_of(word[:40] for word in unrated)}.")
    cells = pd.DataFrame({sheet.names[i]: sheet.columns[i] for i in texts}, index)[has_number]
    if (is_summary := _is_summary(numbers := numbers[has_number])).any():
        tell(
            f"{sheet.path.name}: closing rows that sum up the rest are left out: {some_of(numbers.index[is_summary])}."
        )
    return numbers[~is_summary], cells[~is_summary]


def _readable(sheet: Sheet, columns: list[int]) -> list[int]:
    """Where `columns` names some, a fault in another does not stop the reading."""

    def is_readable(index: int) -> bool:
        name = sheet.names[index]
        if not sheet.reading.columns or find_column([name], *sheet.reading.columns) or is_modality(name):
            return True
        try:
            return bool(sheet.numbers([index]))
        except GroundlabError:
            return False

    return list(filter(is_readable, columns))


def without_codes(numbers: pd.DataFrame, path: Path, reading: Reading) -> pd.DataFrame:
    if "none" in map(str.lower, reading.missing):
        return numbers
    codes = {name: found for name in numbers if (found := missing_codes(numbers[name].to_numpy()))}
    if codes:
        listed = some_of(f"{code:g}" for code in sorted({code for found in codes.values() for code in found}))
        tell(
            f"{path.name}: {listed} is read as missing in {some_of(codes)}, being far from all else there. "
            f"To keep it, give {reading_option('missing', 'none')}."
        )
    return numbers.mask(numbers.isin(codes))


def spell(words: Sequence[str], language: str) -> list[str]:
    """English words become lower case, but for pairs such as `May` and `may`. Other languages keep their capitals."""
    words = [unescaped(word) if word.startswith("'") else word for word in words]
    if language != "en":
        return words
    spellings = Counter(word.lower() for word in set(words))
    return [word.lower() if spellings[word.lower()] == 1 else word for word in words]


def kept_apart(words: Sequence[str]) -> list[str]:
    """A word that comes twice becomes `bat (1)` and `bat (2)`."""
    series = pd.Series(list(words), dtype=str)
    numbered = series + " (" + (series.groupby(series).cumcount() + 1).astype(str) + ")"
    return numbered.where(series.duplicated(keep=False), series).tolist()


def unnumbered(word: str) -> str:
    """The text of a word that was kept apart."""
    return re.sub(r" \(\d+\)$", "", word)


def headword(word: str) -> str:
    """Without any sense in brackets."""
    return re.sub(r" \(.*\)$", "", word)


def _one_row_each(
    path: Path, numbers: pd.DataFrame, texts: pd.DataFrame, rule: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if numbers.index.is_unique:
        return numbers, texts
    is_new = ~pd.concat([numbers, texts], axis=1, keys=[0, 1]).reset_index().duplicated().to_numpy()
    if not is_new.all():
        tell(f"{path.name}: rows that are repeated whole count once: {some_of(numbers.index[~is_new].unique())}.")
    numbers, texts = numbers[is_new], texts[is_new]
    if not len(twice := numbers.index[numbers.index.duplicated()].unique()):
        return numbers, texts
    if rule == "refuse":
        kinds = [name for name in texts if texts[name].groupby(level=0).nunique().median() > 1]
        if_long = f" If its column {kinds[0]!r} names what is rated, give each of those a column." if kinds else ""
        raise GroundlabError(
            f"{path} has several rows for: {some_of(twice)}.{if_long} {'Otherwise keep' if kinds else 'Keep'} them "
            f"apart with {reading_option('duplicates', 'apart')}, or average them with `mean`."
        )
    tell(f"{path.name}: several rows of a word are {'averaged' if rule == 'mean' else 'kept apart'}: {some_of(twice)}.")
    if rule == "mean":
        return numbers.groupby("word", sort=False).mean(), texts[~texts.index.duplicated()]
    index = pd.Index(kept_apart(numbers.index.tolist()), name="word")
    return numbers.set_axis(index), texts.set_axis(index)


def _is_summary(table: pd.DataFrame) -> np.ndarray:
    """`total` and `mean` are words too, so a closing row goes only if its numbers are what its name says."""
    names = [word.lower().rstrip(":") for word in table.index]
    n_words = next((row + 1 for row in reversed(range(len(names))) if names[row] not in SUMMARIES), 0)
    words, is_summary = table[:n_words], np.zeros(len(table), dtype=bool)
    for row in range(n_words, len(table)):
        given = table.iloc[row].dropna()
        is_summary[row] = np.allclose(given, words[given.index].agg(SUMMARIES[names[row]]), rtol=0.01, atol=0.051)
    return is_summary
