"""Partial correlations on many resamples at once, and corrections for many tests."""

import numpy as np
from jaxtyping import Float

from groundlab.stats.selection import Weights, mean_and_inverse_sd


def mean_correlation(
    values: Float[np.ndarray, "prompt word"],
    ratings: Float[np.ndarray, " word"],
    controls: Float[np.ndarray, "word control"] | None = None,
    weights: Weights | None = None,
) -> Float[np.ndarray, " subset"]:
    """The mean over prompts of Pearson's r, with any controls regressed out of both sides.

    A prompt under which nothing is left of the values counts as 0. If nothing is left of the ratings, it is NaN.
    """
    table = np.column_stack([ratings, *values, *([] if controls is None else controls.T)])
    everyone = np.ones((1, len(table)))
    centre, scale = mean_and_inverse_sd(everyone, table)
    table, weights = (table - centre) * scale, everyone if weights is None else weights
    shares, n_own, width = weights / weights.sum(axis=1, keepdims=True), 1 + len(values), table.shape[1]
    means = shares @ table
    products = (shares @ (table[:, :, None] * table[:, None]).reshape(len(table), -1)).reshape(-1, width, width)
    covariance = products - means[:, :, None] * means[:, None]
    own, cross = covariance[:, :n_own, :n_own], covariance[:, :n_own, n_own:]
    if width > n_own:
        own = own - cross @ np.linalg.pinv(covariance[:, n_own:, n_own:], rcond=1e-10, hermitian=True) @ cross.mT
    variances = np.diagonal(own, axis1=1, axis2=2)
    inverse_sd = (variances > 1e-9) / np.sqrt(variances.clip(min=1e-9))
    correlations = own[:, 0, 1:] * inverse_sd[:, 1:] * inverse_sd[:, :1]
    return np.where(inverse_sd[:, 0] > 0, correlations.mean(axis=1), np.nan)


def holm(p_values: Float[np.ndarray, " test"]) -> Float[np.ndarray, " test"]:
    """Holm's adjusted p-values. An undefined test stays NaN and is not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def false_discovery(p_values: Float[np.ndarray, " test"]) -> Float[np.ndarray, " test"]:
    """Benjamini and Hochberg's adjusted p-values. An undefined test stays NaN and is not counted."""
    from scipy.stats import false_discovery_control

    adjusted, is_defined = np.full(len(p_values), np.nan), ~np.isnan(p_values)
    adjusted[is_defined] = false_discovery_control(p_values[is_defined])
    return adjusted
