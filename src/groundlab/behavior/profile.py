"""The grounding profile: what a model holds, says when asked and produces, for each kind of experience."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from groundlab.stats.partial import mean_correlation
from groundlab.stats.reliability import ASSUMED_PANELS, reliability_of_shares
from groundlab.stats.selection import words_then_resamples
from groundlab.stats.shares import N_RESAMPLES, estimate

MIN_WORDS = 20
# With the panel's size unknown, the ceiling is a range: from what the Harpaintner norms look like, to the paper's.
COLUMNS = ["experience", "bar", "words", "r", "ci_low", "ci_high", "n_words", "reliability", "basis"]


class Measure(NamedTuple):
    """One dimension or category."""

    model: pd.DataFrame  # [word, prompt]
    people: pd.Series  # over all the words of the norms
    quoted_reliability: float | None = None


Bars = Mapping[str, Sequence[Measure]]  # probe, feature, rating and production, as far as there are any


def grounding_profile(
    experiences: Mapping[str, Bars], n_properties: int, panel_size: int | None, seed: int
) -> pd.DataFrame:
    """Each bar on its own words and on those that all bars share. A gap is measured on the shared ones alone."""
    words_of = {(name, bar): _words(own) for name, bars in experiences.items() for bar, own in bars.items()}
    shared, rows = reduce(pd.Index.intersection, words_of.values() or [pd.Index([])]), []
    for name, bars in experiences.items():
        for kind in ("own", "shared"):
            words = {bar: shared if kind == "shared" else words_of[name, bar] for bar in bars}
            draws = {bar: _resampled(bars[bar], own, seed) for bar, own in words.items() if len(own) >= MIN_WORDS}
            found: list[dict[str, Any]] = [
                {"bar": bar, "n_words": len(words[bar])} | estimate("r", r, "ci") for bar, r in draws.items()
            ]
            if "rating" in draws and all(measure.quoted_reliability for measure in bars["rating"]):
                found.append(_rating_ceiling(bars["rating"], words["rating"]))
            if "production" in draws:
                found.append(_production_ceiling(bars["production"][0], words["production"], n_properties, panel_size))
            if kind == "shared" and {"rating", "production"} <= draws.keys():
                # Shares from a few people are noisier than ratings, and that alone must not pass for a gap.
                lowest_bound = max(found[-1]["ci_low"], 1e-6)
                corrected = np.maximum(draws["production"], draws["production"] / lowest_bound).clip(max=1)
                for bar, production in (("gap", draws["production"]), ("corrected_gap", corrected)):
                    found.append(
                        {"bar": bar, "n_words": len(shared)} | estimate("r", draws["rating"] - production, "ci")
                    )
            rows += [{"experience": name, "words": kind} | row for row in found]
    return pd.DataFrame(rows, columns=COLUMNS)


def _words(measures: Sequence[Measure]) -> pd.Index:
    return reduce(pd.Index.intersection, [own.dropna().index for one in measures for own in (one.model, one.people)])


def _resampled(measures: Sequence[Measure], words: pd.Index, seed: int) -> np.ndarray:
    """The mean r over the measures: on the words as they are, and then on each resample of them."""
    weights = words_then_resamples(len(words), N_RESAMPLES, seed)
    pairs = [(one.model.loc[words].to_numpy(float).T, one.people[words].to_numpy(float)) for one in measures]
    return np.mean([mean_correlation(values, people, None, weights) for values, people in pairs], axis=0)


def _production_ceiling(measure: Measure, words: pd.Index, n_properties: int, panel_size: int | None) -> dict[str, Any]:
    sizes = (panel_size, panel_size) if panel_size else ASSUMED_PANELS
    low, high = (reliability_of_shares(measure.people[words].to_numpy()[:, None], n * n_properties)[0] for n in sizes)
    basis = f"{panel_size} people" if panel_size else "{} to {} people, assumed".format(*sizes)
    row = {"bar": "production_ceiling", "r": np.sqrt(low), "ci_low": np.sqrt(low), "ci_high": np.sqrt(high)}
    return row | {"n_words": len(words), "reliability": low, "basis": basis}


def _rating_ceiling(measures: Sequence[Measure], words: pd.Index) -> dict[str, Any]:
    """A quoted reliability is for all the words. Their noise is the same on fewer, whose ratings may vary less."""
    noise_shares = [(1 - (m.quoted_reliability or 0)) * m.people.var() / m.people[words].var() for m in measures]
    reliabilities = (1 - np.array(noise_shares, float)).clip(min=0)
    row = {"bar": "rating_ceiling", "r": np.sqrt(reliabilities).mean(), "n_words": len(words)}
    return row | {"reliability": reliabilities.mean(), "basis": "quoted"}
