"""`groundlab norms describe`, `compare`, `reliability` and `lexical`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from groundlab.config.settings import validated
from groundlab.config.studies import CompareSettings, DescribeSettings, LexicalSettings, ReliabilitySettings
from groundlab.errors import GroundlabError, some_of
from groundlab.norms import description, screening
from groundlab.norms.columns import find_column
from groundlab.norms.controls import word_variables
from groundlab.norms.joins import joined, match_words
from groundlab.norms.lexical import frequency_column, is_lexical, log_frequency_in, outcomes_in, regressions
from groundlab.norms.raw import read_responses
from groundlab.norms.reader import WordTable
from groundlab.notices import tell
from groundlab.studies.folder import Study, studying

_DECISIONS, _FREQUENCIES = {"en": "elp", "zh": "meld-sch"}, {"en": "subtlex-us", "zh": "subtlex-ch"}
_N_RADARS, _MAX_RADARS, _MAX_DESCRIBED, _MIN_DEGREES = 6, 24, 200, 5


def describe_norms(norms: str | Path, out: str | Path, **options: Any) -> pd.DataFrame:
    """Each dimension's mean, SD, SE and uniqueness. The folder also has dominance, exclusivity and correlations."""
    settings = validated(DescribeSettings, {"norms": norms, **options}, "the options")
    with studying("norms describe", out, settings) as study:
        table = study.load("norms", settings.norms)
        if len(table.dimensions) > _MAX_DESCRIBED or len(settings.words) > _MAX_RADARS:
            raise GroundlabError(
                f"Up to {_MAX_DESCRIBED} dimensions are described, and {_MAX_RADARS} words drawn. "
                "Choose some with --columns or --words."
            )
        summary, words = (
            description.summarise(table, settings.raters),
            description.describe_words(table, settings.pos_column),
        )
        study.facts["n_words"] = len(words)
        study.facts["profile"] = description.profile_columns(table)
        drawn = (
            list(match_words(settings.words, words.index, table.name).values())
            if settings.words
            else _examples(table, words)
        )
        tables = {
            "dimensions": summary,
            "words": words.reset_index(),
            "dominance": description.by_dominant(table, words) if "dominant" in words else None,
            "by_pos": description.by_part_of_speech(table, words) if "pos" in words else None,
            "correlations": description.correlation_matrix(table.ratings),
        }
        study.publish(tables, ratings=table.ratings, words=drawn)
    return summary


def _examples(table: WordTable, words: pd.DataFrame) -> list[str]:
    """The strongest word of each of the dimensions that most often dominate."""
    names = words["dominant"].value_counts().index[:_N_RADARS].tolist() if "dominant" in words else []
    return [str(table.ratings[name][words["dominant"] == name].idxmax()) for name in names]


def compare_norms(norms: str | Path, other: str | Path, out: str | Path, **options: Any) -> pd.DataFrame:
    """The correlation of each dimension with its like in another set, on the words that both have."""
    settings = validated(CompareSettings, {"norms": norms, "other": other, **options}, "the options")
    with studying("norms compare", out, settings) as study:
        ours, theirs = study.load("norms", settings.norms).ratings, study.load("other", settings.other)
        shared = joined(ours.index, theirs.ratings, theirs.name)
        pairs = description.paired_dimensions(ours.columns.tolist(), shared.columns.tolist(), settings.pairs)
        table = description.validity(ours, shared, pairs, settings.seed)
        study.publish({"validity": table}, ours=ours, theirs=shared)
    return table


def reliability(responses: str | Path | Sequence[str | Path], out: str | Path, **options: Any) -> pd.DataFrame:
    """Cronbach's alpha and the ICCs of raw ratings, as means over surveys, after any attention `checks`."""
    settings = validated(ReliabilitySettings, {"responses": responses, **options}, "the options")
    with studying("norms reliability", out, settings) as study:
        checks = [screening.parse_check(text, study.language) for text in settings.checks]
        raw = read_responses(
            settings.responses,
            study.language,
            settings.rater_column,
            settings.survey_column,
            settings.items,
            settings.scale,
        )
        study.credit("responses", ", ".join(settings.responses), raw.ratings)
        kept, raters = screening.screen(raw, checks, settings.max_failed)
        surveys = screening.by_survey(kept)
        table = screening.over_surveys(surveys)
        study.publish({"reliability": table, "surveys": surveys, "raters": raters, "means": screening.word_means(kept)})
    return table


def lexical_decision(norms: str | Path, out: str | Path, **options: Any) -> pd.DataFrame:
    """What each composite adds to the controls in predicting lexical decisions, with JZS Bayes factors."""
    settings = validated(LexicalSettings, {"norms": norms, **options}, "the options")
    with studying("norms lexical", out, settings) as study:
        table = study.load("norms", settings.norms)
        decisions = _decisions(study, settings, table)
        if (outcomes := outcomes_in(decisions, settings.outcomes)).empty:
            raise GroundlabError(
                f"{decisions.name} has no column such as zRT, RT, ERR or accuracy. Name yours with --outcomes."
            )
        if decisions is not table:
            outcomes = joined(table.numbers.index, outcomes, decisions.name)
        outcomes = outcomes.dropna()
        controls = _controls(study, settings, outcomes.index, table, decisions)
        names = settings.predictors or _default_predictors(table, [*outcomes, *controls])
        if not names:
            raise GroundlabError(f"{table.name} has no rating to test. Name one with --predictors.")
        words = controls.dropna().index.intersection(table.choose(names).ratings.dropna().index, sort=False)
        tell(f"{len(words):,} words have every outcome, control and predictor.")
        if len(words) < controls.shape[1] + 2 + _MIN_DEGREES:
            raise GroundlabError(f"Only {len(words)} words have every value. Give more words.")
        controls, outcomes = _varying(controls.loc[words], "controls"), _varying(outcomes.loc[words], "outcomes")
        if outcomes.empty:
            raise GroundlabError("No outcome varies over these words. Check the times and errors.")
        study.facts["controls"] = list(controls)
        predictors = table.of_words(words).choose(names).ratings  # the first component is fitted on these words
        found = regressions(outcomes, controls, predictors).reset_index(drop=True)
        study.publish({"lexical": found})
    return found


def _varying(table: pd.DataFrame, what: str) -> pd.DataFrame:
    if constant := table.columns[table.nunique() < 2].tolist():
        tell(f"These {what} are the same for every word, and are left out: {some_of(constant)}.")
    return table.drop(columns=constant)


def _decisions(study: Study, settings: LexicalSettings, table: WordTable) -> WordTable:
    if settings.decisions:
        return study.load("decisions", settings.decisions)
    if settings.outcomes or not outcomes_in(table).empty:
        return table
    if study.language not in _DECISIONS:
        raise GroundlabError(f"No lexical decision data are registered for {study.language!r}. Give --decisions.")
    return study.load("decisions", _DECISIONS[study.language])


def _default_predictors(table: WordTable, taken: Sequence[object]) -> list[str]:
    """The composites and any embodiment; or, with no senses, each rating that is no outcome or control."""
    if table.profile.empty:
        return [name for name in table.dimensions if name not in taken and not is_lexical(name)]
    return ["composites", *filter(None, [find_column(table.numbers, "embodiment")])]


def _controls(
    study: Study, settings: LexicalSettings, words: pd.Index, norms: WordTable, decisions: WordTable
) -> pd.DataFrame:
    extra = study.load("controls", settings.controls_file) if settings.controls_file else None
    own = joined(words, extra.ratings, extra.name) if extra else pd.DataFrame()
    names = (
        ["length", "frequency", *(name for name in own.columns if not is_lexical(name))]
        if settings.controls is None
        else settings.controls
    )
    tables = [norms.numbers, own]
    if decisions is not norms:
        tables.insert(1, joined(norms.numbers.index, decisions.numbers, decisions.name))
    if "frequency" in map(str.lower, names):
        tables.append(_frequencies(study, settings, words, [own for own in (extra, decisions, norms) if own]))
    return word_variables([name for name in names if name != "none"], words, tables, study.language)


def _frequencies(study: Study, settings: LexicalSettings, words: pd.Index, at_hand: list[WordTable]) -> pd.DataFrame:
    """From --frequencies, a table already read, or the language's SUBTLEX. With none, wordfreq's will serve."""
    if settings.frequencies or not any(frequency_column(table) for table in at_hand):
        if (source := settings.frequencies or _FREQUENCIES.get(study.language)) is None:
            return pd.DataFrame()
        at_hand = [study.load("frequencies", source)]
    if (table := next((own for own in at_hand if frequency_column(own)), None)) is None:
        raise GroundlabError(f"{settings.frequencies} has no column such as frequency, count or zipf. Call one so.")
    return joined(words, log_frequency_in(table).to_frame("frequency"), table.name)
