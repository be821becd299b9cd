"""Whether each dimension's best feature is luck, a confound or a finding."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from groundlab.features.ranking import distinct_features, feature_columns, rated_alike
from groundlab.stats.correlation import null_maxima
from groundlab.stats.partial import holm, mean_correlation
from groundlab.stats.selection import assign_folds, bootstrap_weights, hold_out, top_columns
from groundlab.stats.shares import interval
from groundlab.store.activations import Activations

ALPHA = 0.05
MIN_WORDS_TO_HOLD_OUT = 20
N_RESAMPLES, N_RESELECTIONS = 1000, 200
COLUMNS = [
    *("dimension", "verdict", "layer", "feature", "r", "n", "heldout_r", "heldout_low", "heldout_high"),
    *("null_p95", "p_fwe", "p_holm", "controls", "n_controlled", "partial_r"),
    *("heldout_partial_r", "heldout_partial_low", "heldout_partial_high", "other_dimension", "other_r"),
    *("prompt_agreement", "stability", "n_firing", "negative_layer", "negative_feature", "negative_r"),
]


def weigh_evidence(
    activations: Activations,
    ratings: pd.DataFrame,
    ranking: pd.DataFrame,
    controls: pd.DataFrame,
    n_permutations: int,
    seed: int,
) -> pd.DataFrame:
    """One row for each dimension of the ratings. What is undefined is NaN."""
    features = distinct_features(ranking)
    place_of = {(layer, feature): place for place, (layer, feature) in enumerate(features.to_numpy().tolist())}
    by_dimension = dict(iter(ranking.groupby("dimension")))
    rows = {}
    for rated in rated_alike(activations, ratings[list(by_dimension)]):
        prompts, n_words = feature_columns(activations, features, rated.rows), len(rated.rows)
        nulls = null_maxima(sum(prompts[1:], prompts[0]) / len(prompts), rated.ratings, n_permutations, seed)
        own_controls = controls.reindex(activations.words).iloc[rated.rows]
        if is_enough := n_words >= MIN_WORDS_TO_HOLD_OUT:
            (held_out,) = hold_out(prompts, rated.ratings, assign_folds(n_words, seed))
            resamples = bootstrap_weights(n_words, N_RESAMPLES, seed)
            reselected = top_columns(prompts, rated.ratings, resamples[:N_RESELECTIONS])[0][..., 0]
        for index, dimension in enumerate(rated.dimensions):
            row = _winner_and_rivals(by_dimension[dimension], ranking)
            values, y = activations.of_feature(row["layer"], row["feature"])[:, rated.rows], rated.ratings[:, index]
            row |= against_chance(row["r"], nulls[index])
            row |= {"n_firing": np.count_nonzero(values.any(axis=0)), "prompt_agreement": _agreement(values)}
            if is_enough:
                row["stability"] = np.mean(reselected[:, index] == place_of[row["layer"], row["feature"]])
                row |= _with_interval("heldout", held_out.values[index], y, None, resamples)
                others = own_controls.drop(columns=dimension, errors="ignore")
                row |= _specificity(values, held_out.values[index], y, others, resamples)
            rows[dimension] = row
    table = pd.DataFrame([rows.get(name, {"dimension": name}) for name in ratings.columns]).reindex(columns=COLUMNS)
    table["p_holm"] = holm(table["p_fwe"].to_numpy())
    table["verdict"] = [verdict(row) for row in table.itertuples()]
    return table


def against_chance(r: float, null: np.ndarray) -> dict[str, float]:
    """`null` holds the best r of the whole search on each shuffle."""
    n_as_high = np.count_nonzero(null >= r - 1e-6)  # the null is float32, and a tie must count
    return {"null_p95": np.quantile(null, 0.95), "p_fwe": (1 + n_as_high) / (1 + len(null))}


def verdict(row: Any) -> str:
    if np.isnan(row.p_fwe):
        return "undefined"
    if row.p_fwe >= ALPHA:
        return "chance"
    if row.heldout_partial_low > 0:
        return "holds"
    if row.heldout_low <= 0:
        return "fragile"
    return "untested" if np.isnan(row.heldout_partial_low) else "confounded"


def _winner_and_rivals(ranked: pd.DataFrame, ranking: pd.DataFrame) -> dict[str, Any]:
    best, worst = ranked.iloc[0], ranked.iloc[-1]
    row = {name: best[name] for name in ("dimension", "layer", "feature", "r", "n")}
    if worst["r"] < 0:
        row |= {f"negative_{name}": worst[name] for name in ("layer", "feature", "r")}
    same_feature = ranking[(ranking["feature"] == best["feature"]) & (ranking["layer"] == best["layer"])]
    for other in same_feature[same_feature["dimension"] != best["dimension"]].nlargest(1, "r").itertuples():
        row |= {"other_dimension": other.dimension, "other_r": other.r}
    return row


def _agreement(values: np.ndarray) -> float:
    """The mean correlation between a feature's activations under two prompts. A constant prompt counts as 0."""
    pairs = [np.nan_to_num(mean_correlation(first[None], second)[0]) for first, second in combinations(values, 2)]
    return float(np.mean(pairs)) if pairs else np.nan


def _with_interval(
    name: str, values: np.ndarray, ratings: np.ndarray, controls: np.ndarray | None, resamples: np.ndarray
) -> dict[str, Any]:
    low, high = interval(mean_correlation(values, ratings, controls, resamples))
    return {f"{name}_r": mean_correlation(values, ratings, controls)[0], f"{name}_low": low, f"{name}_high": high}


def _specificity(
    values: np.ndarray, held_out: np.ndarray, ratings: np.ndarray, controls: pd.DataFrame, resamples: np.ndarray
) -> dict[str, Any]:
    """Partial correlations over the words that have every control. A constant control tests nothing."""
    complete = controls.notna().all(axis=1).to_numpy()
    controls = controls.loc[complete, controls[complete].nunique() > 1]
    if controls.empty or complete.sum() < MIN_WORDS_TO_HOLD_OUT + controls.shape[1]:
        return {}
    y, given = ratings[complete], controls.to_numpy(float)
    return {
        "controls": ", ".join(controls.columns),
        "n_controlled": len(y),
        "partial_r": mean_correlation(values[:, complete], y, given)[0],
        **_with_interval("heldout_partial", held_out[:, complete], y, given, resamples[:, complete]),
    }
