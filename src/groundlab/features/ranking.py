"""Rank features by how well their activations on words track people's ratings of those words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import hstack

from groundlab.errors import GroundlabError, some_of
from groundlab.stats.correlation import centre_and_scale, null_maxima, unit_columns
from groundlab.store.activations import Activations

MIN_WORDS = 3


class _Scaled(NamedTuple):
    """Dimensions that are rated for the same words, scaled so that a product is a correlation."""

    dimensions: list[str]
    ratings: np.ndarray  # [word, dimension]
    prompts: list  # for each prompt, sparse [word, feature]


def rankable(ratings: pd.DataFrame) -> pd.DataFrame:
    """The dimensions on which a correlation is defined."""
    defined = ratings.loc[:, (ratings.count() >= MIN_WORDS) & (ratings.nunique() > 1)]
    if defined.empty:
        raise GroundlabError(f"No dimension varies over {MIN_WORDS} or more usable words. Give norms with more words.")
    return defined


def shared_ratings(activations: Activations, norms: pd.DataFrame) -> pd.DataFrame:
    """The norms of the recorded words, in the order of the recording."""
    shared = norms.reindex([word for word in activations.words if word in norms.index])
    if shared.empty:
        raise GroundlabError(
            f"The norms ({some_of(norms.index, 3)}) share no word with the activations "
            f"({some_of(activations.words, 3)}). Use norms for those words, or record these with `groundlab run`."
        )
    return rankable(shared)


def rank_features(activations: Activations, ratings: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
    """Every candidate on every dimension, by the mean over prompts of Pearson's r. A constant feature has r = 0."""
    features = _distinct(candidates)
    tables = {}
    for scaled in _scale(activations, ratings, features):
        correlations = np.stack([prompt.T @ scaled.ratings for prompt in scaled.prompts], axis=-1).clip(-1, 1)
        for index, dimension in enumerate(scaled.dimensions):
            by_prompt = correlations[:, index]
            order = np.argsort(-by_prompt.mean(axis=1), kind="stable")
            tables[dimension] = pd.DataFrame(
                {
                    "dimension": dimension,
                    "rank": np.arange(1, len(order) + 1),
                    "layer": features["layer"].to_numpy()[order],
                    "feature": features["feature"].to_numpy()[order],
                    "r": by_prompt.mean(axis=1)[order],
                    "n": len(scaled.ratings),
                    **{f"r_prompt{number}": r[order] for number, r in enumerate(by_prompt.T, 1)},
                }
            )
    return pd.concat([tables[dimension] for dimension in ratings.columns], ignore_index=True)


def chance_levels(
    activations: Activations, ratings: pd.DataFrame, candidates: pd.DataFrame, n_permutations: int, seed: int
) -> dict[str, np.ndarray]:
    """For each dimension, the score of the best of all candidates under each shuffle of the ratings."""
    levels: dict[str, np.ndarray] = {}
    for scaled in _scale(activations, ratings, _distinct(candidates)):
        mean_over_prompts = sum(scaled.prompts[1:], scaled.prompts[0]) / len(scaled.prompts)
        maxima = null_maxima(mean_over_prompts, scaled.ratings, n_permutations, seed)
        levels |= dict(zip(scaled.dimensions, maxima, strict=True))
    return levels


def best_features(ranking: pd.DataFrame, chance: dict[str, np.ndarray]) -> pd.DataFrame:
    """Each dimension's winner beside the chance level, and its strongest negative feature if it has one."""
    by_dimension = ranking.groupby("dimension", sort=False)
    best, worst = by_dimension.head(1).drop(columns="rank").reset_index(drop=True), by_dimension.tail(1)
    nulls = np.stack([chance[dimension] for dimension in best["dimension"]])
    as_high = nulls >= best["r"].to_numpy()[:, None] - 1e-6  # the null is in float32, and a tie must count
    best = best.assign(null_p95=np.quantile(nulls, 0.95, axis=1), p_fwe=(1 + as_high.sum(1)) / (1 + nulls.shape[1]))
    negative = worst[worst["r"] < 0].set_index("dimension")[["layer", "feature", "r"]].add_prefix("negative_")
    return best.join(negative.astype({"negative_layer": "Int64", "negative_feature": "Int64"}), on="dimension")


def _distinct(candidates: pd.DataFrame) -> pd.DataFrame:
    if candidates.empty:
        raise GroundlabError(
            "No feature is a candidate. Lower `candidates.min_nouns`, or check that the SAE fires on these prompts."
        )
    return candidates[["layer", "feature"]].drop_duplicates().sort_values(["layer", "feature"])


def _scale(activations: Activations, ratings: pd.DataFrame, features: pd.DataFrame) -> Iterator[_Scaled]:
    chosen = {layer: features["feature"][features["layer"] == layer].to_numpy() for layer in features["layer"].unique()}
    columns = [activations.layers[layer][:, indices] for layer, indices in chosen.items()]
    matrix, n_words = hstack(columns, format="csr"), len(activations.words)
    ratings = ratings.reindex(activations.words)
    alike: dict[bytes, list[str]] = {}
    for dimension, values in ratings.items():
        alike.setdefault(values.notna().to_numpy().tobytes(), []).append(str(dimension))
    for dimensions in alike.values():
        rated = np.flatnonzero(ratings[dimensions[0]].notna())
        prompts = [unit_columns(matrix[prompt * n_words + rated]) for prompt in range(activations.n_prompts)]
        yield _Scaled(dimensions, centre_and_scale(ratings[dimensions].to_numpy(float)[rated]), prompts)
