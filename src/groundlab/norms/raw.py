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
from groundlab.norms.columns import modalities_in
from groundlab.norms.numbers import is_number
from groundlab.norms.reader import without_codes, word_rows
from groundlab.norms.sheet import Sheet, read_named_columns, read_sheet
from groundlab.notices import tell

RATER_HEADERS = tuple(
    who + suffix
    for who in ("rater", "participant", "subject", "subj", "respondent", "worker")
    for suffix in ("", "_id", "id")
)
RATER_HEADER = re.compile(rf"(?:{'|'.join(RATER_HEADERS)})[._-]?(?:number|num|no\.?|nr|code|name|id|#)?")
_SURVEY_HEADERS = ("survey", "survey_id", "questionnaire", "list", "list_id", "form", "batch")
_ABOUT_RATERS = re.compile(r"|age|gender|sex|progress|finished|status|consent|duration.*|(.*_)?id")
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
    """Several files are stacked. One rater's rows for a word are averaged. With no surveys named, there is one."""
    parts = []
    for source in sources:
        name, reading = split_source(source)
        sheet = read_sheet(Path(name), reading)
        rater = sheet.require(rater_column, "the raters") if rater_column else _rater_column(sheet)
        survey = sheet.require(survey_column, "the surveys") if survey_column else _survey_column(sheet)
        is_long = items is None and (rater is None or sheet.named_word_column() is not None or _repeats(sheet, rater))
        prefix = f"{sheet.path.stem} " * (len(sources) > 1)
        ratings, about = (
            _by_word(sheet, rater, survey, prefix) if is_long else _by_rater(sheet, rater, survey, items, prefix)
        )
        parts.append((_within(ratings, scale, sheet) if scale else without_codes(ratings, sheet), about))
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


def _repeats(sheet: Sheet, column: int) -> bool:
    return 2 * len(set(sheet.columns[column])) <= len(sheet.lines)


def _by_word(sheet: Sheet, rater: int | None, survey: int | None, prefix: str) -> Responses:
    dimension = next((sheet.names.index(name) for name in ("dimension", "modality") if name in sheet.names), None)
    labels = [index for index in (rater, survey, dimension) if index is not None]
    word = sheet.word_column(but=labels)
    numbers, texts = word_rows(sheet, word, sheet.columns[word], labels)
    keys = pd.DataFrame(
        {"survey": "all" if survey is None else texts[sheet.names[survey]], "word": numbers.index}, numbers.index
    )
    if rater is None and numbers.index.is_unique:
        if modalities_in(numbers):
            raise GroundlabError(f"{sheet.path} has a row for each word, and seems to hold means. Give raw ratings.")
        tell(f"{sheet.path.name}: each of its {numbers.shape[1]} columns of numbers is taken for a rater.")
        long = (
            numbers.rename(columns=lambda name: prefix + name)
            .set_axis(pd.MultiIndex.from_frame(keys))
            .rename_axis(columns="rater")
            .stack()
        )
        ratings = long.reorder_levels(KEYS).to_frame("rating")  # type: ignore[union-attr]
        return Responses(ratings, ratings[[]].droplevel("word"))
    named = [""] * len(texts) if rater is None else texts[sheet.names[rater]]
    keys["rater"] = [cell or f"{prefix}row {row}" for row, cell in enumerate(named, 1)]
    index = pd.MultiIndex.from_frame(keys[KEYS])
    numbers, texts = numbers.set_axis(index), texts.set_axis(index)
    about = pd.concat([texts, numbers.astype(str)], axis=1).droplevel("word")
    if sheet.reading.columns:
        numbers = numbers.loc[:, [sheet.names[sheet.require(name, "ratings")] for name in sheet.reading.columns]]
    if dimension is not None:
        if numbers.shape[1] > 1 and "rating" not in numbers:
            raise GroundlabError(
                f"{sheet.path} has several columns of numbers. Call the one with the ratings `rating`."
            )
        values = numbers["rating"] if "rating" in numbers else numbers.iloc[:, 0]
        names = texts.pop(sheet.names[dimension]).map(dimension_name)
        return Responses(
            pd.DataFrame({name: values.where(names.to_numpy() == name) for name in names.unique()})
            .groupby(KEYS, sort=False)
            .mean(),
            about,
        )
    if index.has_duplicates and len(varying := texts.columns[texts.groupby(KEYS).nunique().max() > 1]):
        raise GroundlabError(
            f"In {sheet.path}, one rater has rows for a word that differ in `{varying[0]}`. "
            "Give each rating its own column, or call that column `dimension`."
        )
    return Responses(numbers, about)


def _by_rater(sheet: Sheet, rater: int | None, survey: int | None, items: str | Path | None, prefix: str) -> Responses:
    """Each row is a rater of its own, since unfinished responses may reuse an id."""
    if items is None:
        key = _columns_as_words(sheet, [rater, survey])
    else:
        key = _read_items(items, sheet)
    ids = [""] * len(sheet.lines) if rater is None else sheet.columns[rater]
    raters = [f"{prefix}row {line}" + f" ({own})" * bool(own) for line, own in zip(sheet.lines, ids, strict=True)]
    surveys = ["all"] * len(raters) if survey is None else list(sheet.columns[survey])
    index = pd.MultiIndex.from_arrays([surveys, raters], names=KEYS[:2])
    wide = pd.DataFrame(sheet.numbers(key.index.tolist()), index).set_axis(pd.MultiIndex.from_frame(key), axis=1)
    if wide.columns.has_duplicates:
        twice = some_of(key["word"][key.duplicated()])
        raise GroundlabError(f"{items or sheet.path} has several columns for {twice}. Add a `dimension`, or keep one.")
    ratings = wide.stack("word").rename_axis(columns=None)
    about = pd.DataFrame({name: cells for name, cells in zip(sheet.names, sheet.columns, strict=True) if name}, index)
    return Responses(pd.DataFrame(ratings), about)


def _columns_as_words(sheet: Sheet, but: Sequence[int | None]) -> pd.DataFrame:
    """The columns of numbers, or those that `columns` matches, as in `*_Q1`."""
    columns = [i for i in sheet.numeric if i not in but and not _ABOUT_RATERS.fullmatch(sheet.names[i])]
    if patterns := list(map(dimension_name, sheet.reading.columns)):
        columns = [i for i, name in enumerate(sheet.names) if any(fnmatchcase(name, own) for own in patterns)]
    medians = pd.DataFrame(sheet.numbers(columns)).median()
    if not columns or (not patterns and medians.max() > 3 * max(1, medians.abs().quantile(0.75))):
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
