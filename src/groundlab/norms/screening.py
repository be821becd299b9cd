"""Screen raters by attention checks, and measure how well the rest agree in each survey."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.columns import find_column
from groundlab.norms.raw import KEYS, Responses
from groundlab.notices import tell
from groundlab.stats.reliability import intraclass_correlations, reliability_from_variances

COMPARISONS: dict[str, Callable] = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
COMPARISONS |= {"=": operator.eq, "==": operator.eq, "!=": operator.ne}
_MIN_WORDS, _MIN_RATERS = 3, 2


class Check(NamedTuple):
    text: str
    word: str | None  # with none, it is about a column that describes the rater
    conditions: list[tuple[str, str, str]]


def parse_check(text: str, language: str) -> Check:
    word, _, rule = text.rpartition(":")
    found = [re.fullmatch(r"\s*(.*?)\s*([<>=!]=|[<>=])\s*(\S.*?)\s*", part) for part in rule.split(",")]
    if not all(found):
        raise GroundlabError(f"{text!r} is no check. Write 'chili: gustatory > auditory' or 'Progress = 100'.")
    word = word.strip().lower() if language == "en" else word.strip()
    return Check(text, word or None, [(own[1] or "rating", own[2], own[3]) for own in found if own])


def screen(responses: Responses, checks: Sequence[Check], max_failed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings of those who pass, less the checks' words; and what became of each rater in each survey."""
    ratings, about = responses
    is_check = ratings.index.get_level_values("word").isin([check.word for check in checks])
    raters = ratings[~is_check].notna().any(axis=1).groupby(KEYS[:2], sort=False).sum().to_frame("n_words")
    surveys = _surveys(ratings[~is_check].dropna(how="all"), raters.index)
    failed = pd.DataFrame(
        {check.text: ~_passes(check, ratings, about, surveys) for check in checks}, raters.index, dtype=bool
    )
    raters["n_failed"], raters["failed"] = (
        failed.sum(axis=1),
        ["; ".join(failed.columns[row]) for row in failed.to_numpy()],
    )
    raters["kept"] = raters["n_failed"] <= max_failed
    if not raters["kept"].any():
        raise GroundlabError(f"No rater passes the checks. Look at {failed.sum().idxmax()!r}, or raise --max-failed.")
    kept = ratings[~is_check & raters["kept"].reindex(ratings.droplevel("word").index, fill_value=False).to_numpy()]

    def in_surveys(table: pd.DataFrame) -> pd.DataFrame:
        keys = table.index.to_frame()
        keys["survey"] = surveys.reindex(pd.MultiIndex.from_frame(keys[KEYS[:2]])).to_numpy()
        return table.set_axis(pd.MultiIndex.from_frame(keys))

    return in_surveys(kept), in_surveys(raters).reset_index()


def _surveys(ratings: pd.DataFrame, raters: pd.Index) -> pd.Series:
    """As they are named; or else the groups of raters that share no word with one another."""
    named = pd.Series(raters.get_level_values("survey"), raters)
    if set(named) != {"all"}:
        return named
    rater = raters.get_indexer(ratings.droplevel("word").index)
    word = len(raters) + pd.factorize(ratings.index.get_level_values("word"))[0]
    graph = coo_array((np.ones(len(word)), (rater, word)), shape=(word.max(initial=len(raters)) + 1,) * 2)
    groups = pd.Series(connected_components(graph, directed=False)[1][: len(raters)], raters)
    numbers = {group: str(number) for number, group in enumerate(groups.iloc[np.unique(rater)].unique(), 1)}
    if len(numbers) > 1:
        tell(f"The raters fall into {len(numbers)} groups that share no word, which are taken for surveys.")
    return groups.map(numbers).fillna("none") if len(numbers) > 1 else named


def _passes(check: Check, ratings: pd.DataFrame, about: pd.DataFrame, surveys: pd.Series) -> pd.Series:
    """No answer fails a check, unless nobody in that survey has one."""
    if check.word is None:
        table = about.reindex(surveys.index)
    elif check.word in ratings.index.get_level_values("word"):
        table = pd.DataFrame(ratings.xs(check.word, level="word")).reindex(surveys.index)
    else:
        raise GroundlabError(
            f"Nobody rated {check.word!r}, the word of the check {check.text!r}. Look at its spelling."
        )
    passes = pd.Series(True, surveys.index)
    for name, sign, other in check.conditions:
        if (column := find_column(table, name)) is None:
            raise GroundlabError(f"In {check.text!r}, {name!r} is no column. Use one of {some_of(table, 12)}.")
        right: Any
        left, number = table[column], pd.to_numeric(other, errors="coerce")
        if not np.isnan(number):
            left, right = pd.to_numeric(left.astype(str).str.replace(",", "."), errors="coerce"), number
        elif check.word is None and "=" in sign and sign not in ("<=", ">="):
            left, right = left.str.lower(), other.lower()
        elif check.word is not None and (found := find_column(table, other)):
            right = table[found]
        else:
            raise GroundlabError(f"In {check.text!r}, {other!r} is no number or dimension. Look at its spelling.")
        passes &= COMPARISONS[sign](left, right) & left.notna()
    return passes | (check.word is not None) & ~table.notna().any(axis=1).groupby(surveys).transform("any")


def by_survey(ratings: pd.DataFrame) -> pd.DataFrame:
    """Alpha and the ICCs of the raters who rated all of a survey's words, and the ICC(1,k) of every rating."""
    rows = []
    for dimension, values in ratings.items():
        for survey, own in values.dropna().groupby("survey", sort=False):
            by_word, n_words = own.groupby("word"), own.index.get_level_values("word").nunique()
            n_rated = own.groupby("rater").transform("size")
            whole = own[n_rated == n_words].droplevel("survey").unstack("rater")
            found = {}
            if n_words >= _MIN_WORDS and whole.shape[1] >= _MIN_RATERS:
                found = {
                    name: (value, whole.shape[1]) for name, value in intraclass_correlations(whole.to_numpy()).items()
                }
            if (by_word.size() >= _MIN_RATERS).sum() >= _MIN_WORDS:
                moments = (table.to_numpy()[:, None] for table in (by_word.mean(), by_word.var(), by_word.size()))
                n_raters = own.index.get_level_values("rater").nunique()
                found["ICC1k_all_ratings"] = (reliability_from_variances(*moments)[0], n_raters)
            rows += [(dimension, survey, name, value, n_words, n) for name, (value, n) in found.items()]
    if not rows:
        raise GroundlabError(
            f"Reliability needs {_MIN_WORDS} words with {_MIN_RATERS} raters. Give raw ratings, and any --rater-column."
        )
    if not (ratings.nunique() > 1).any():
        raise GroundlabError("All the ratings are the same, so they have no reliability. Check the columns.")
    return pd.DataFrame(rows, columns=["dimension", "survey", "statistic", "value", "n_words", "n_raters"])


def over_surveys(surveys: pd.DataFrame) -> pd.DataFrame:
    """The mean over the surveys in which a statistic is defined, with the words and raters of all those."""
    groups = surveys.dropna(subset="value").groupby(["dimension", "statistic"], sort=False)
    columns = {"value": ("value", "mean"), "n_words": ("n_words", "sum"), "n_raters": ("n_raters", "sum")}
    return groups.agg(**columns, n_surveys=("value", "size")).reset_index()


def word_means(ratings: pd.DataFrame) -> pd.DataFrame:
    """Norms, as the reader takes them: each dimension's mean, SD and count."""
    by_word = ratings.dropna(how="all").groupby("word", sort=False)
    tables = (by_word.mean(), by_word.std().add_suffix("_sd"), by_word.count().add_suffix("_n"))
    return pd.concat(tables, axis=1).reset_index()
