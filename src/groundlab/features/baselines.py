"""What could have been found without the SAE, without the filter, or with more than one feature."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import eigh

from groundlab.features.evidence import MIN_WORDS_TO_HOLD_OUT
from groundlab.features.ranking import Rated, distinct_features, feature_columns, rated_alike
from groundlab.stats.partial import mean_correlation
from groundlab.stats.ridge import fold_kernels, ridge_predictions
from groundlab.stats.selection import HeldOut, assign_folds, better_in_each_fold, hold_out, sample_rows
from groundlab.store.activations import Activations

SIZES = (1, 2, 5, 20)
_N_COMPONENTS = 100
METHODS = {
    "best_1": "best candidate",
    "any_feature": "best of all features",
    "residual_unit": "best residual unit",
    "principal_component": "best principal component",
    "random_direction": "best random direction",
    "difference_in_means": "difference in means",
    "best_2": "best 2 candidates",
    "best_5": "best 5 candidates",
    "best_20": "best 20 candidates",
    "ridge_features": "ridge on all features",
    "ridge_residual": "ridge on the residual",
}


class Residuals(NamedTuple):
    on_words: Float[np.ndarray, "prompt word d_model"]
    directions: Float[np.ndarray, "category d_model"] | None  # each cloze category's mean less that of the others


def category_directions(resid: Float[np.ndarray, "sentence d_model"], categories: np.ndarray) -> np.ndarray:
    names = np.unique(categories)
    return np.stack([resid[categories == name].mean(axis=0) - resid[categories != name].mean(axis=0) for name in names])


def compare_baselines(
    activations: Activations,
    ratings: pd.DataFrame,
    candidates: pd.DataFrame,
    residuals: Callable[[int], Residuals] | None,
    max_words: int,
    seed: int,
    advance: Callable[[float], None] = lambda _share: None,
) -> pd.DataFrame:
    """Each method's held-out r for each dimension and layer, on the same words and folds. Layer NaN is all layers."""
    rows = []
    for sample in _samples(activations, ratings, max_words, seed):
        for layer, results in _by_layer(activations, sample, distinct_features(candidates), residuals, seed):
            for method, values in results.items():
                for dimension, own, y in zip(sample.dimensions, values, sample.ratings.T, strict=True):
                    rows.append((dimension, method, layer, mean_correlation(own, y)[0], len(sample.rows)))
            advance(len(sample.dimensions) / ratings.shape[1] / (len(activations.layers) + 1))
    return pd.DataFrame(rows, columns=["dimension", "method", "layer", "heldout_r", "n"])


def held_out_by_word(
    activations: Activations,
    ratings: pd.DataFrame,
    candidates: pd.DataFrame,
    residuals: Callable[[int], Residuals] | None,
    max_words: int,
    seed: int,
) -> dict[str, dict[str, pd.DataFrame]]:
    """The values [word, prompt] behind two baselines, by dimension: the best candidate, and ridge on the residual."""
    found: dict[str, dict[str, pd.DataFrame]] = {"probe": {}, "feature": {}}
    for sample in _samples(activations, ratings, max_words, seed):
        folds, words = assign_folds(len(sample.rows), seed), np.array(activations.words)[sample.rows]
        columns = feature_columns(activations, distinct_features(candidates), sample.rows)
        values = {"feature": hold_out(columns, sample.ratings, folds)[0].values}
        if residuals is not None:
            kernels = sum(
                fold_kernels(list(residuals(layer).on_words[:, sample.rows]), folds) for layer in activations.layers
            )
            values["probe"] = ridge_predictions(np.asarray(kernels), sample.ratings, folds).T[:, None]
        for method, own in values.items():
            found[method] |= {name: pd.DataFrame(v.T, words) for name, v in zip(sample.dimensions, own, strict=True)}
    return found


def _samples(activations: Activations, ratings: pd.DataFrame, max_words: int, seed: int) -> Iterator[Rated]:
    """Ridge takes time with the cube of the number of words, so they are limited."""
    for rated in rated_alike(activations, ratings):
        if len(rated.rows) >= MIN_WORDS_TO_HOLD_OUT:
            kept = sample_rows(len(rated.rows), max_words, seed)
            yield Rated(rated.dimensions, rated.rows[kept], rated.ratings[kept])


def _by_layer(
    activations: Activations,
    rated: Rated,
    candidates: pd.DataFrame,
    residuals: Callable[[int], Residuals] | None,
    seed: int,
) -> Iterator[tuple[int | None, dict[str, np.ndarray]]]:
    """Held-out values [dimension, prompt, word] by method: for one layer at a time, and then for all together."""
    folds = assign_folds(len(rated.rows), seed)

    def results(features: pd.DataFrame, searches: dict[str, HeldOut], kernels: dict[str, np.ndarray]) -> dict[str, Any]:
        found = {method: search.values for method, search in searches.items()}
        found |= {method: ridge_predictions(k, rated.ratings, folds).T[:, None] for method, k in kernels.items()}
        if len(features):
            best = hold_out(feature_columns(activations, features, rated.rows), rated.ratings, folds, SIZES)
            found |= {f"best_{k}": search.values for k, search in zip(SIZES, best, strict=True)}
        return found

    all_searches: dict[str, HeldOut] = {}
    all_kernels: dict[str, np.ndarray] = {}
    for layer, matrix in activations.layers.items():
        own = candidates[candidates["layer"] == layer]
        columns: dict[str, Any] = {}
        kernels = {}
        if matrix.nnz:
            firing = pd.DataFrame({"layer": layer, "feature": np.unique(matrix.indices)})
            columns["any_feature"] = feature_columns(activations, firing, rated.rows)
            kernels["ridge_features"] = fold_kernels(columns["any_feature"], folds)
        if residuals is not None:
            on_words, directions = residuals(layer)
            resid = on_words[:, rated.rows] - on_words[:, rated.rows].mean(axis=1, keepdims=True, dtype=float)
            columns |= _plain_directions(resid, directions, len(own), np.random.default_rng([seed, layer]))
            kernels["ridge_residual"] = fold_kernels(list(resid), folds)
        searches = {method: hold_out(prompts, rated.ratings, folds)[0] for method, prompts in columns.items()}
        yield layer, (of_layer := results(own, searches, kernels))
        all_kernels |= {method: kernel + all_kernels.get(method, 0) for method, kernel in kernels.items()}
        all_searches |= {m: better_in_each_fold(all_searches.get(m, new), new, folds) for m, new in searches.items()}
    yield None, of_layer if len(activations.layers) == 1 else results(candidates, all_searches, all_kernels)


def _plain_directions(
    resid: np.ndarray, directions: np.ndarray | None, n_random: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Projections [prompt, word, direction] that need no SAE. An axis has no natural sign, so both are searched."""
    flat = resid.reshape(-1, resid.shape[-1])
    is_wide = len(flat) < flat.shape[1]
    gram = flat @ flat.T if is_wide else flat.T @ flat
    eigenvalues, basis = eigh(gram, subset_by_index=(max(0, len(gram) - _N_COMPONENTS), len(gram) - 1))
    components = (basis if is_wide else flat @ basis)[:, eigenvalues > 1e-9 * eigenvalues[-1]]
    axes = {"residual_unit": resid, "principal_component": components.reshape(*resid.shape[:2], -1)}
    if directions is not None:
        axes["difference_in_means"] = resid @ directions.T
    columns = {method: np.concatenate([values, -values], axis=-1) for method, values in axes.items()}
    columns["random_direction"] = resid.astype(np.float32) @ rng.standard_normal((flat.shape[1], n_random), np.float32)
    return {method: values for method, values in columns.items() if values.size}
