"""The reliability of a panel's means: their correlation with another panel's. Its root bounds a model's r."""

import numpy as np
from jaxtyping import Float, Int

from groundlab.stats.profiles import correlations_across_words

N_SPLITS = 200
ASSUMED_PANELS = (10, 60)  # the range that is quoted where a panel's size is unknown


def reliability_from_variances(
    means: Float[np.ndarray, "word measure"], variances: Float[np.ndarray, "word measure"], n: np.ndarray | float
) -> Float[np.ndarray, " measure"]:
    """The one-way ICC stepped up by Spearman-Brown to `n` responses: 1 less the means' share of noise."""
    noise = variances / n + 0 * means
    with np.errstate(invalid="ignore", divide="ignore"):
        return (1 - np.nanmean(noise, axis=0) / np.nanvar(means + 0 * noise, axis=0, ddof=1)).clip(min=0)


def reliability_of_shares(shares: Float[np.ndarray, "word category"], n_properties: np.ndarray | float) -> np.ndarray:
    """With no SDs, each of a word's properties is taken for an independent draw."""
    return reliability_from_variances(shares, shares * (1 - shares), n_properties)


def intraclass_correlations(ratings: Float[np.ndarray, "word rater"]) -> dict[str, float]:
    """Cronbach's alpha with raters as items, and Shrout and Fleiss's ICCs: one-way, agreement and consistency."""
    n, k = ratings.shape
    words, raters = ratings.mean(axis=1, keepdims=True), ratings.mean(axis=0)
    between_words, between_raters = k * words.var(ddof=1), n * raters.var(ddof=1)
    within = ((ratings - words) ** 2).sum() / (n * (k - 1))
    error = ((ratings - words - raters + ratings.mean()) ** 2).sum() / ((n - 1) * (k - 1))
    bias = (between_raters - error) / n
    with np.errstate(invalid="ignore", divide="ignore"):
        values = {
            "cronbach_alpha": k / (k - 1) * (1 - ratings.var(axis=0, ddof=1).sum() / (k * between_words)),
            "ICC1": (between_words - within) / (between_words + (k - 1) * within),
            "ICC2": (between_words - error) / (between_words + (k - 1) * error + k * bias),
            "ICC3": (between_words - error) / (between_words + (k - 1) * error),
            "ICC1k": (between_words - within) / between_words,
            "ICC2k": (between_words - error) / (between_words + bias),
            "ICC3k": (between_words - error) / between_words,
        }
    return {name: value if between_words > 1e-12 else np.nan for name, value in values.items()}


def stepped_up(half_r: float) -> float:
    """Spearman-Brown: the reliability of a whole panel, from the correlation of its halves."""
    return 2 * max(half_r, 0) / (1 + max(half_r, 0))


def split_half_reliability(
    responses: Float[np.ndarray, "response measure"], word_of: Int[np.ndarray, " response"], seed: int
) -> Float[np.ndarray, " measure"]:
    """Split each word's raters at random, correlate the halves' means, average, and step up by Spearman-Brown."""
    rng, n_words, reliabilities = np.random.default_rng(seed), word_of.max() + 1, []
    for values in responses.T:
        given = np.flatnonzero(~np.isnan(values))
        words, values, correlations = word_of[given], values[given], []
        for _ in range(N_SPLITS):
            order = np.argsort(words + rng.random(len(words)))
            cells = 2 * words[order] + (np.arange(len(words)) + rng.integers(2)) % 2
            with np.errstate(invalid="ignore"):
                halves = np.bincount(cells, values[order], 2 * n_words) / np.bincount(cells, minlength=2 * n_words)
            correlations.append(correlations_across_words(halves[0::2, None], halves[1::2, None])[0])
        reliabilities.append(stepped_up(np.mean(correlations)))
    return np.array(reliabilities)
