"""Rank features by how well their activations on words track people's ratings of those words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, hstack

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.joins import with_same_words
from groundlab.stats.correlation import centre_and_scale, unit_columns
from groundlab.store.activations import Activations

MIN_WORDS = 3


class Rated(NamedTuple):
    """Dimensions that have ratings for the same words."""

    dimensions: list[str]
    rows: np.ndarray  # those words' places among the recorded ones
    ratings: np.ndarray  # [word, dimension], centred and of unit length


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
    features, tables = distinct_features(candidates), []
    for dimension, by_prompt in correlations(activations, ratings, features).items():
        order = np.argsort(-by_prompt.mean(axis=1), kind="stable")
        columns = {
            "dimension": dimension,
            "rank": np.arange(1, len(order) + 1),
            "layer": features["layer"].to_numpy()[order],
            "feature": features["feature"].to_numpy()[order],
            "r": by_prompt.mean(axis=1)[order],
            "n": ratings[dimension].reindex(activations.words).count(),
        }
        tables.append(pd.DataFrame(columns | {f"r_prompt{n}": r[order] for n, r in enumerate(by_prompt.T, 1)}))
    return pd.concat(tables, ignore_index=True)


def correlations(activations: Activations, ratings: pd.DataFrame, features: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each dimension, Pearson's r as [feature, prompt]. The features are in order of layer."""
    found: dict[str, np.ndarray] = {}
    for rated in rated_alike(activations, ratings):
        prompts = feature_columns(activations, features, rated.rows)
        by_prompt = np.stack([prompt.T @ rated.ratings for prompt in prompts], axis=-1).clip(-1, 1)
        found |= dict(zip(rated.dimensions, by_prompt.swapaxes(0, 1), strict=True))
    return {dimension: found[dimension] for dimension in ratings.columns}


def distinct_features(candidates: pd.DataFrame) -> pd.DataFrame:
    if candidates.empty:
        raise GroundlabError(
            "No feature is a candidate. Lower `candidates.min_nouns`, or check that the SAE fires on these prompts."
        )
    return candidates[["layer", "feature"]].drop_duplicates().sort_values(["layer", "feature"], ignore_index=True)


def rated_alike(activations: Activations, ratings: pd.DataFrame) -> Iterator[Rated]:
    for dimensions, rows, values in with_same_words(ratings.reindex(activations.words)):
        yield Rated(dimensions, rows, centre_and_scale(values))


def feature_columns(activations: Activations, features: pd.DataFrame, rows: np.ndarray) -> list[csc_array]:
    """For each prompt, [word, feature], scaled so that its product with a `Rated`'s ratings is a correlation."""
    chosen = {layer: features["feature"][features["layer"] == layer].to_numpy() for layer in features["layer"].unique()}
    matrix = hstack([activations.layers[layer][:, indices] for layer, indices in chosen.items()], format="csr")
    return [unit_columns(matrix[prompt * len(activations.words) + rows]) for prompt in range(activations.n_prompts)]
