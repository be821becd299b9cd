"""Spearman's rho on many resamples, with each side ranked once.

A resample reweights the observations, which also shifts every rank. Both effects are taken to first order, through
rho's influence function on Fisher's scale, so that all resamples together are one matrix product.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from groundlab.stats.selection import words_then_resamples

N_RESAMPLES = 1000

# From a value for each observation, its mean in the sample and then in each resample.
Resampler = Callable[[np.ndarray], Float[np.ndarray, " draw"]]


class Ranks(NamedTuple):
    scores: Float[np.ndarray, " observation"]  # mid-ranks with mean 0 and variance 1; all NaN if there is one value
    level: Int[np.ndarray, " observation"]  # the place of each value among the distinct ones
    sd: float  # of the mid-ranks


def rank(values: Float[np.ndarray, " observation"]) -> Ranks:
    order = np.argsort(values)
    ordered = values[order]
    is_new = np.concatenate([[False], ordered[1:] != ordered[:-1]])
    level = np.empty(len(values), dtype=np.intp)
    level[order] = np.cumsum(is_new)
    counts = np.diff(np.flatnonzero(is_new), prepend=0, append=len(values))
    centred = np.cumsum(counts) - (counts + len(values)) / 2
    sd = np.sqrt(counts @ centred**2 / len(values)) or np.nan
    return Ranks((centred / sd)[level], level, sd)


def spearman(first: Ranks, second: Ranks) -> float:
    return float(np.clip(first.scores @ second.scores / len(first.scores), -1, 1))


def resampled_spearman(first: Ranks, second: Ranks, resample: Resampler) -> Float[np.ndarray, " draw"]:
    """Rho in the sample, and then in each resample."""
    rho = spearman(first, second)
    influence = np.zeros(len(first.scores))
    for own, other in ((first, second), (second, first)):
        residual = other.scores - rho * own.scores
        by_level = np.bincount(own.level, residual)
        # More weight on an observation raises the rank of all above it, and by half that of its ties.
        influence += own.scores * residual / 2 + ((by_level / 2 - np.cumsum(by_level)) / own.sd)[own.level]
    means = resample(influence - influence.mean())
    inside = np.clip(rho, -1 + 1e-9, 1 - 1e-9)
    draws = np.tanh(np.arctanh(inside) + means / (1 - inside**2))
    draws[0] = rho
    return draws


@lru_cache(maxsize=1)  # every layer of a probe asks for the same
def word_resampler(n_words: int, seed: int) -> Resampler:
    weights = words_then_resamples(n_words, N_RESAMPLES, seed)
    return lambda values: weights @ values / n_words


def two_sided_p(draws: Float[np.ndarray, " draw"]) -> float:
    """Against zero, from a statistic and then its resamples."""
    defined = draws[1:][~np.isnan(draws[1:])]
    if np.isnan(draws[0]) or not len(defined):
        return np.nan
    n_across = min((defined <= 0).sum(), (defined >= 0).sum())
    p = min(1.0, 2 * (1 + n_across) / (1 + len(defined)))
    # Past the last resample a normal tail takes over, or no finding could survive a correction for many tests.
    return p if n_across else min(p, math.erfc(abs(defined.mean()) / max(defined.std(), 1e-12) / 2**0.5))
