"""Describe a set of norms, as in Chen et al.'s first study, and compare it with another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.columns import ACTIONS, PERCEPTUAL, companion, find_column, modalities_in, statistic_and_stem
from groundlab.norms.composites import composites, exclusivity
from groundlab.norms.reader import WordTable
from groundlab.notices import tell
from groundlab.stats.bayes import correlation_log_bayes_factor
from groundlab.stats.ranks import rank, resampled_spearman, word_resampler
from groundlab.stats.shares import estimate

_POS_HEADERS = ("pos", "part_of_speech", "dom_pos", "word_class", "wortart", "词性")
_MIN_SHARED, _MAX_PAIRS = 4, 400


def summarise(table: WordTable, n_raters: int | None) -> pd.DataFrame:
    """Table 1. `se` is that of the mean over words; the paper's is `rating_se`, the mean of the words' own."""

    def rating_se(dimension: str) -> float:
        se, sd, n = (companion(table.numbers, dimension, statistic) for statistic in ("se", "sd", "n"))
        if se is None and sd:
            return (table.numbers[sd] / np.sqrt(table.numbers[n] if n else n_raters or np.nan)).mean()
        return np.nan if se is None else table.numbers[se].mean()

    summary = _moments(table.ratings).assign(min=table.ratings.min(), max=table.ratings.max())
    return summary.assign(
        rating_se=list(map(rating_se, table.dimensions)), uniqueness=uniqueness(table.ratings)
    ).reset_index()


def _moments(ratings: pd.DataFrame) -> pd.DataFrame:
    columns = {"n": ratings.count(), "mean": ratings.mean(), "sd": ratings.std(), "se": ratings.sem()}
    return pd.DataFrame(columns).rename_axis("dimension")


def uniqueness(ratings: pd.DataFrame) -> pd.Series:
    """The share of each dimension's variance that a regression on all the others leaves, on words that have all."""
    whole = ratings.dropna()
    whole = whole.loc[:, whole.nunique() > 1]
    if not 1 < whole.shape[1] < len(whole) - 1:
        return pd.Series(np.nan, ratings.columns)
    inverse = np.linalg.inv(whole.corr().to_numpy() + 1e-12 * np.eye(whole.shape[1]))
    return pd.Series(1 / inverse.diagonal(), whole.columns).clip(0, 1).round(9)


def profile_columns(table: WordTable) -> list[str]:
    """What dominance and exclusivity are taken over: the senses and effectors, or else every dimension."""
    return list(modalities_in(table.dimensions).values()) or table.dimensions


def describe_words(table: WordTable, pos_column: str | None) -> pd.DataFrame:
    """Each word's dominant dimension, exclusivity and composites, if it has every rating. A tie goes to the first."""
    profile, senses = table.ratings[profile_columns(table)].dropna(), modalities_in(table.dimensions)
    words = pd.DataFrame(index=table.numbers.index)
    table.tell_profile()
    if pos := find_column(table.texts, *([pos_column] if pos_column else _POS_HEADERS)):
        words["pos"] = table.texts[pos].replace({"": "unknown", "#N/A": "unknown", "NA": "unknown"})
    elif pos_column:
        raise GroundlabError(
            f"{table.name} has no column of text called {pos_column!r}. It has {some_of(table.texts)}."
        )
    if profile.shape[1] < 2 or profile.empty:
        return words
    is_tie = profile.eq(profile.max(axis=1), axis=0).sum(axis=1) > 1
    words = words.assign(dominant=profile.idxmax(axis=1), is_tie=is_tie)
    if is_tie.any():
        tell(f"{is_tie.sum():,} words have several dominant dimensions, and count for the first.")
    if len(profile) < len(words):
        tell(f"{len(words) - len(profile):,} words lack a rating, and so a dominant dimension.")
    if (profile >= 0).all(axis=None):
        words["exclusivity"] = exclusivity(profile)
        for name, group in (("perceptual", PERCEPTUAL), ("action", ACTIONS)):
            if 1 < len(own := [senses[modality] for modality in group if modality in senses]) < len(senses):
                words[f"{name}_exclusivity"] = exclusivity(profile[own])
    return words.join(composites(profile.set_axis(list(senses), axis=1))) if senses else words


def by_dominant(table: WordTable, words: pd.DataFrame) -> pd.DataFrame:
    """Table 2: the words that each dimension dominates, and their mean on every dimension."""
    names = profile_columns(table)
    groups = words["dominant"].astype(pd.CategoricalDtype(names))
    means = table.ratings[names].groupby(groups, observed=True).mean().rename_axis("dominant")
    counts = words.groupby(groups, observed=True).size()
    about = pd.DataFrame({"n": counts, "share": counts / counts.sum()})
    about = about.join(words.filter(["exclusivity"]).groupby(groups, observed=True).mean()).rename_axis("dominant")
    long = means.melt(var_name="dimension", value_name="mean_rating", ignore_index=False)
    return about.join(long).reset_index().astype({"dominant": str})


def by_part_of_speech(table: WordTable, words: pd.DataFrame) -> pd.DataFrame:
    """Each dimension's moments and share of dominance, and the mean exclusivities, from the largest class down."""
    parts = []
    for pos in words["pos"].value_counts().index:
        own = words[words["pos"] == pos]
        part = _moments(table.ratings.loc[own.index]).assign(**own.filter(like="exclusivity").mean().to_dict())
        if "dominant" in own:
            part["dominant_share"] = (
                own["dominant"].value_counts(normalize=True).reindex(profile_columns(table), fill_value=0)
            )
        parts.append(part)
    return pd.concat(parts, keys=words["pos"].value_counts().index.tolist(), names=["pos"]).reset_index()


def correlation_matrix(ratings: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r for each pair of dimensions, on the words that have both."""
    present, names = ratings.notna().astype(float), list(ratings)
    index = pd.MultiIndex.from_product([names, names], names=["dimension", "other_dimension"])
    cells = {"r": ratings.corr().to_numpy().ravel(), "n": (present.T @ present).to_numpy(int).ravel()}
    return pd.DataFrame(cells, index).reset_index()


def paired_dimensions(ours: Sequence[str], theirs: Sequence[str], pairs: Sequence[str]) -> list[tuple[str, str]]:
    """Those given as `a=b`; else those that mean the same, such as `tactile` and `Haptic.mean`; else every pair."""
    if pairs:
        found = [(find_column(ours, pair.split("=")[0]), find_column(theirs, pair.split("=")[-1])) for pair in pairs]
        if wrong := [pair for pair, own in zip(pairs, found, strict=True) if None in own]:
            raise GroundlabError(
                f"{wrong[0]} is no pair of dimensions. Join one of {some_of(ours)} and one of {some_of(theirs)} by =."
            )
        return [(str(a), str(b)) for a, b in found]
    everyone = [(a, b) for a in ours for b in theirs]
    if alike := [(a, b) for a, b in everyone if statistic_and_stem(a) == statistic_and_stem(b)]:
        return alike
    if len(everyone) > _MAX_PAIRS:
        raise GroundlabError(
            "The two sets name no dimension alike. Pair them with --pairs, as in valence=val,size=big."
        )
    tell("The two sets name no dimension alike, so every pair is compared. Choose with --pairs.")
    return everyone


def validity(ours: pd.DataFrame, theirs: pd.DataFrame, pairs: Sequence[tuple[str, str]], seed: int) -> pd.DataFrame:
    """The tables have the same words in the same order."""
    rows = []
    for dimension, other in pairs:
        both = pd.DataFrame({0: ours[dimension], 1: theirs[other]}).dropna()
        rows.append(row := {"dimension": dimension, "other_dimension": other, "n": len(both)})
        if len(both) >= _MIN_SHARED and (both.nunique() > 1).all():
            x, y = both.to_numpy().T
            row |= estimate("spearman", resampled_spearman(rank(x), rank(y), word_resampler(len(x), seed)))
            row |= {"p": stats.spearmanr(x, y).pvalue, "pearson": (r := np.corrcoef(x, y)[0, 1])}
            row |= {"ln_bf10": correlation_log_bayes_factor(r, len(x))}
            row |= {"ln_bf_positive": correlation_log_bayes_factor(r, len(x), only_positive=True)}
    if not any("p" in row for row in rows):
        raise GroundlabError(f"No pair of dimensions varies over {_MIN_SHARED} shared words. Compare with another set.")
    return pd.DataFrame(rows)
