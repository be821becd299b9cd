"""Raw ratings, in any of three layouts: a row for each word and rater, for each rater, or for each word."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from groundlab.config.reading import split_source
from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError, some_of
from groundlab.norms.columns import dimensions_among, modalities_in
from groundlab.norms.numbers import is_number
from groundlab.norms.reader import SUMMARIES, WordTable, without_codes, word_rows
from groundlab.norms.sheet import Sheet, read_named_columns, read_sheet
from groundlab.notices import tell

RATER_HEADERS = tuple(
    who + suffix
    for who in ("rater", "participant", "subject", "subj", "respondent", "worker", "pp", "ppt", "vp", "被试")
    for suffix in ("", "_id", "id")
)
RATER_HEADER = re.compile(rf"(?:{'|'.join(RATER_HEADERS)})[._-]?(?:number|num|no\.?|nr|code|name|id|#)?")
_SURVEY_HEADERS = ("survey", "survey_id", "questionnaire", "list", "list_id", "form", "batch")
_ABOUT_RATERS = re.compile(
    r"|timestamp|age|gender|sex|progress|finished|status|consent|duration.*|(.*_|response|prolific_p)?id"
)
KEYS = ["survey", "rater", "word"]


class Responses(NamedTuple):
    ratings: pd.DataFrame  # by survey, rater and word, with a column for each dimension
    about: pd.DataFrame  # by survey and rater: the text of any other columns, in that rater's first row


def read_responses(
    sources: Sequence[str | Path],
    language: str = "en",
    rater_column: str | None = None,
    survey_column: str | None = None,
    items: str | Path | None = None,
    scale: tuple[float, float] | None = None,
) -> Responses:
    """Several files are stacked, as other raters. A rater's rows for a word are averaged."""
    parts, sources = [], list(dict.fromkeys(sources))
    for number, source in enumerate(sources, 1):
        name, reading = split_source(source)
        sheet = read_sheet(Path(name), reading)
        rater = sheet.require(rater_column, "the raters") if rater_column else _rater_column(sheet)
        survey = sheet.require(survey_column, "the surveys") if survey_column else _survey_column(sheet)
        if items or _has_a_row_for_each_rater(sheet, rater):
            ratings, about = _by_rater(sheet, rater, survey, items)
        else:
            ratings, about = _by_word(sheet, rater, survey)
        part = (_within(ratings, scale, sheet) if scale else without_codes(ratings, sheet.path, reading), about)
        prefix = f"file {number}, " * (len(sources) > 1)
        parts.append([table.rename(index=prefix.__add__, level="rater") for table in part])
    ratings, about = (pd.concat(tables) for tables in zip(*parts, strict=True))
    if language == "en":  # here a word has many rows, and two spellings of it are a slip
        ratings = ratings.rename(index=str.lower, level="word")
    if n_repeats := ratings.index.duplicated().sum():
        tell(f"{n_repeats:,} ratings repeat a rater and a word, and are averaged with the first.")
    return Responses(ratings.groupby(KEYS, sort=False).mean(), about[~about.index.duplicated()])


def _within(ratings: pd.DataFrame, scale: tuple[float, float], sheet: Sheet) -> pd.DataFrame:
    outside = (ratings < min(scale)) | (ratings > max(scale))
    if len(values := ratings.to_numpy()[outside.to_numpy()]):
        listed = some_of(f"{value:g}" for value in np.unique(values))
        tell(f"{sheet.path.name}: {len(values):,} values outside the scale are read as missing: {listed}.")
    return ratings.mask(outside)


def _rater_column(sheet: Sheet) -> int | None:
    return next((index for index, name in enumerate(sheet.names) if RATER_HEADER.fullmatch(name)), None)


def _survey_column(sheet: Sheet) -> int | None:
    """`list` and `form` are words too, which head columns of ratings where each rater has a row."""
    names = _SURVEY_HEADERS if sheet.named_word_column() is not None else ("survey_id", "list_id")
    return next((sheet.names.index(name) for name in names if name in sheet.names), None)


def _has_a_row_for_each_rater(sheet: Sheet, rater: int | None) -> bool:
    if sheet.named_word_column() is not None:
        return False
    if rater is None:
        return any(name.endswith(("id", "timestamp")) and _ABOUT_RATERS.fullmatch(name) for name in sheet.names)
    return 2 * len(set(sheet.columns[rater])) > len(sheet.lines)


def _by_word(sheet: Sheet, rater: int | None, survey: int | None) -> Responses:
    dimension = next((sheet.names.index(name) for name in ("dimension", "modality") if name in sheet.names), None)
    labels = [index for index in (rater, survey, dimension) if index is not None]
    word = sheet.word_column(but=labels)
    if len({word, *labels}) <= len(labels):
        raise GroundlabError(f"In {sheet.path}, one column is given two roles. Name others for raters and surveys.")
    numbers, texts = word_rows(sheet, word, sheet.columns[word], labels)
    surveys = ["all"] * len(texts) if survey is None else texts[sheet.names[survey]].tolist()
    everything = pd.concat([texts, numbers.astype(str)], axis=1)
    if sheet.reading.columns:
        numbers = WordTable(str(sheet.path), "", numbers, texts, []).choose(sheet.reading.columns).ratings
    if rater is None and numbers.index.is_unique:
        return _columns_as_raters(sheet, numbers, surveys)
    named = [""] * len(texts) if rater is None else texts[sheet.names[rater]]
    raters = [cell or f"row {row}" for row, cell in enumerate(named, 1)]
    index = pd.MultiIndex.from_arrays([surveys, raters, numbers.index], names=KEYS)
    numbers, texts = numbers.set_axis(index), texts.set_axis(index)
    if dimension is not None:
        numbers = _spread(sheet, numbers, texts[sheet.names[dimension]].map(dimension_name))
    elif index.has_duplicates and len(varying := texts.columns[texts.groupby(KEYS).nunique().max() > 1]):
        raise GroundlabError(
            f"In {sheet.path}, one rater has rows for a word that differ in `{varying[0]}`. "
            "Give each rating its own column, or call that column `dimension`."
        )
    return Responses(numbers, everything.set_axis(index).droplevel("word"))


def _spread(sheet: Sheet, numbers: pd.DataFrame, dimensions: pd.Series) -> pd.DataFrame:
    """A column for each dimension, from a row for each."""
    if numbers.shape[1] > 1 and "rating" not in numbers:
        raise GroundlabError(f"{sheet.path} has several columns of numbers. Name that of the ratings with --columns.")
    if taken := set(dimensions) & set(KEYS):
        raise GroundlabError(f"In {sheet.path}, a dimension is called {some_of(taken)}. Give it another name.")
    values = numbers["rating"] if "rating" in numbers else numbers.iloc[:, 0]
    columns = {name: values.where(dimensions.to_numpy() == name) for name in dimensions.unique()}
    return pd.DataFrame(columns).groupby(KEYS, sort=False).mean()


def _columns_as_raters(sheet: Sheet, numbers: pd.DataFrame, surveys: list[str]) -> Responses:
    if sheet.named_word_column() is None and sheet.titles[0]:
        raise GroundlabError(
            f"It is unclear whether the rows of {sheet.path} are words or raters. Give --word-column or --rater-column."
        )
    if summaries := [name for name in numbers.columns if name in SUMMARIES]:
        tell(f"{sheet.path.name}: these columns are no raters: {some_of(summaries)}.")
    numbers = numbers.drop(columns=summaries)
    if modalities_in(numbers) or not 1 < numbers.shape[1] == len(dimensions_among(numbers.columns.tolist())):
        raise GroundlabError(f"{sheet.path} has a row for each word, and seems to hold means. Give raw ratings.")
    tell(f"{sheet.path.name}: each of these columns is taken for a rater: {some_of(numbers)}.")
    by_word = numbers.set_axis(pd.MultiIndex.from_arrays([surveys, numbers.index], names=["survey", "word"]))
    long = by_word.melt(var_name="rater", value_name="rating", ignore_index=False).reset_index()
    ratings = long.dropna().set_index(KEYS)
    return Responses(ratings, ratings[[]].droplevel("word"))


def _by_rater(sheet: Sheet, rater: int | None, survey: int | None, items: str | Path | None) -> Responses:
    """Each row is a rater of its own, since unfinished responses may reuse an id."""
    key = _columns_as_words(sheet, [rater, survey]) if items is None else _read_items(items, sheet)
    ids = [""] * len(sheet.lines) if rater is None else sheet.columns[rater]
    raters = [f"row {line}" + f" ({own})" * bool(own) for line, own in zip(sheet.lines, ids, strict=True)]
    surveys = ["all"] * len(raters) if survey is None else list(sheet.columns[survey])
    index = pd.MultiIndex.from_arrays([surveys, raters], names=KEYS[:2])
    wide = pd.DataFrame(sheet.numbers(key.index.tolist()), index).set_axis(pd.MultiIndex.from_frame(key), axis=1)
    if wide.columns.has_duplicates:
        twice = some_of(key["word"][key.duplicated()])
        raise GroundlabError(f"{items or sheet.path} has several columns for {twice}. Add a `dimension`, or keep one.")
    is_named = [own.lower().rstrip(":") in SUMMARIES for own in (sheet.columns[0] if rater is None else ids)]
    is_summary = np.logical_and.accumulate(is_named[::-1])[::-1]
    if len(closing := index[is_summary].get_level_values("rater")):
        tell(f"{sheet.path.name}: closing rows that sum up the rest are left out: {some_of(closing)}.")
    ratings = pd.DataFrame(wide[~is_summary].stack("word")).rename_axis(columns=None)
    about = pd.DataFrame({name: cells for name, cells in zip(sheet.names, sheet.columns, strict=True) if name}, index)
    return Responses(ratings, about)


def _columns_as_words(sheet: Sheet, but: Sequence[int | None]) -> pd.DataFrame:
    """The columns of numbers, or those that `columns` matches, as in `*_Q1`."""
    columns = [i for i in sheet.numeric if i not in but and not _ABOUT_RATERS.fullmatch(sheet.names[i])]
    if patterns := list(map(dimension_name, sheet.reading.columns)):
        columns = [i for i, name in enumerate(sheet.names) if any(fnmatchcase(name, own) for own in patterns)]
    medians = pd.DataFrame(sheet.numbers(columns)).median()
    if not columns or (not patterns and medians.max() > 3 * medians.abs().clip(lower=1).quantile(0.75)):
        raise GroundlabError(
            f"In {sheet.path}, it is unclear which columns are ratings. "
            "Give --items, a table of each column's word, or a pattern such as --columns '*_Q1'."
        )
    others = some_of(title for i, title in enumerate(sheet.titles) if i not in (*columns, *but) and title)
    tell(f"{sheet.path.name}: {len(columns)} columns are taken for words" + (f", and not {others}." if others else "."))
    return pd.DataFrame({"word": [sheet.titles[i] for i in columns], "dimension": "rating"}, columns)


def _read_items(source: str | Path, raw: Sheet) -> pd.DataFrame:
    """The word and dimension of each question, by its place among the raw columns."""
    name, reading = split_source(source)
    items = read_named_columns(Path(name), reading, [dimension_name(reading.word_column or "word")])
    word, dimension = items.word_column(), items.find("dimension")
    places = {title: index for index, title in enumerate(raw.names)}

    def n_ratings(questions: Sequence[str]) -> int:
        columns = (raw.columns[places[own]] for own in map(dimension_name, questions) if own in places)
        return sum(is_number(cell) and not cell.startswith("-") for cells in columns for cell in cells)

    # It may also name each word's question of free text.
    questions = max(items.columns, key=n_ratings)
    if not n_ratings(questions):
        raise GroundlabError(f"No column of {name} names columns of ratings in {raw.path}. List them beside the words.")
    dimensions = ["rating"] * len(questions) if dimension is None else map(dimension_name, items.columns[dimension])
    found = np.array([places.get(dimension_name(question), -1) if question else -1 for question in questions])
    tell(f"{(found >= 0).sum():,} of the {len(found):,} questions in {Path(name).name} match {raw.path.name}.")
    return pd.DataFrame({"word": items.columns[word], "dimension": list(dimensions)}, found)[found >= 0]
