"""Bayes factors as natural logs, since strong evidence overflows any float."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.integrate import tanhsinh
from scipy.special import hyp2f1, logsumexp

MEDIUM_SCALE = 2**0.5 / 4  # the default of BayesFactor and JASP


def jzs_log_bayes_factor(n: int, n_predictors: int, r2: float, scale: float = MEDIUM_SCALE) -> float:
    """A regression against its intercept alone, under the Jeffreys-Zellner-Siow prior (Liang et al., 2008)."""
    if n_predictors == 0:
        return 0.0
    spread, unexplained = n * scale**2 / 2, max(1 - r2, 1e-15)

    def over_log_g(log_g: np.ndarray) -> np.ndarray:
        g = np.exp(log_g)
        likelihood = (n - 1 - n_predictors) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * unexplained)
        return likelihood + np.log(spread / np.pi) / 2 - log_g / 2 - spread / g

    return _log_integral(over_log_g, np.log(spread) - 10, 120)


def correlation_log_bayes_factor(r: float, n: int, only_positive: bool = False) -> float:
    """Pearson's r against none, with a uniform prior on the true correlation, or on its positive half."""

    def log_density(rho: np.ndarray) -> np.ndarray:
        shape = (n - 1) / 2 * np.log1p(-(rho**2)) - (n - 1.5) * np.log1p(-rho * r)
        return shape + np.log(_hypergeometric(n - 0.5, (1 + rho * r) / 2))

    def over_fishers_z(z: np.ndarray) -> np.ndarray:
        return log_density(np.tanh(z)) - 2 * np.log(np.cosh(z))

    r = float(np.clip(r, -1 + 1e-12, 1 - 1e-12))
    total = _log_integral(over_fishers_z, 0 if only_positive else -17, 17)
    return total - (0 if only_positive else np.log(2)) - float(log_density(np.zeros(1))[0])


def _hypergeometric(c: float, x: np.ndarray) -> np.ndarray:
    """2F1(1/2, 1/2; c; x). SciPy overflows for a large c, where the first terms of the series are all that count."""
    return (
        hyp2f1(0.5, 0.5, c, x)
        if c < 100
        else 1 + x / (4 * c) * (1 + 9 * x / (8 * (c + 1)) * (1 + 25 * x / (12 * (c + 2))))
    )


def _log_integral(log_function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> float:
    """In pieces that meet near the peak, however narrow it is."""
    grid = np.linspace(low, high, 20_001)
    edges = dict.fromkeys([low, grid[log_function(grid).argmax()], high])
    pieces = [tanhsinh(log_function, a, b, log=True, minlevel=6).integral.real for a, b in pairwise(edges)]
    return float(logsumexp(pieces))
