"""Mean shares and paired gains over words and runs. A failed answer is NaN, and is missing rather than zero."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

Shares = Float[np.ndarray, "word run condition category"]
N_RESAMPLES = 2000


def mean_present(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of what is not NaN, and NaN, with no warning, where nothing is left."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis)


def word_means(shares: Shares) -> Float[np.ndarray, "word condition category"]:
    return mean_present(shares, axis=1)


def paired_gains(means: Float[np.ndarray, "word condition category"]) -> Float[np.ndarray, "condition category"]:
    """Each condition's gain over the first, on the words that both answered."""
    return mean_present(means - means[:, :1], axis=0)


def resampled_word_means(shares: Shares, seed: int) -> Iterator[Float[np.ndarray, "word condition category"]]:
    """Resample words, and runs within each. All conditions get the same draw, since they share their seeds."""
    rng = np.random.default_rng(seed)
    n_words, n_runs, n_conditions, _ = shares.shape
    present = ~np.isnan(shares[..., :1])
    totals = np.concatenate([np.nan_to_num(shares), present], axis=-1).astype(np.float32).reshape(n_words, n_runs, -1)
    for _ in range(N_RESAMPLES):
        words = rng.integers(n_words, size=n_words)
        counts = rng.multinomial(n_runs, np.full(n_runs, 1 / n_runs), size=(n_words, 1)).astype(np.float32)
        sums = (counts @ totals[words]).reshape(n_words, n_conditions, -1)
        with np.errstate(invalid="ignore"):
            means = sums[..., :-1] / sums[..., -1:]
        yield means


def interval(resampled: np.ndarray) -> np.ndarray:
    """The central 95% along the first axis, as [low, high]. It is NaN where most resamples are."""
    defined = np.isnan(resampled).mean(axis=0) < 0.5
    return np.where(defined, np.nanquantile(np.where(defined, resampled, 0), [0.025, 0.975], axis=0), np.nan)
