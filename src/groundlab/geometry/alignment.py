"""Compare RDMs, and ask which variable their likeness rests on, after Iaia et al."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

from groundlab.errors import GroundlabError
from groundlab.geometry.rdms import Rdm, Vectors, cosine_rdm, euclidean_rdm, standardised
from groundlab.stats.pairs import Pairs, partial_correlations, permutation_p, williams_test
from groundlab.stats.ranks import N_RESAMPLES, Ranks, rank, resampled_spearman, spearman, two_sided_p
from groundlab.stats.shares import estimate

MIN_PAIRS = 3
_PENALTY = 1.0  # of the ridge regression that removes a standardised variable

Row = dict[str, Any]


class Reference:
    """People's RDM, against which others are compared on the pairs that both have."""

    def __init__(self, rdm: Rdm, seed: int) -> None:
        self.rdm, self.seed = rdm, seed
        self._pairs: Pairs | None = None

    def shared_with(self, other: Rdm) -> tuple[Pairs, Ranks]:
        """Those pairs, and people's ranks among them, which are kept for as long as the gaps are the same."""
        present = ~np.isnan(self.rdm + other)
        if self._pairs is None or not np.array_equal(present, self._pairs.present):
            if present.sum() < MIN_PAIRS:
                raise GroundlabError(
                    f"Only {present.sum()} pairs of words have a value on both sides. Give more words."
                )
            self._pairs, self._ranks = Pairs(present, self.seed), rank(self.rdm[present])
        return self._pairs, self._ranks

    def align(self, other: Rdm, n_permutations: int) -> tuple[Row, np.ndarray]:
        """Spearman's rho with its interval over words and its permutation test; and its resamples."""
        pairs, people = self.shared_with(other)
        ranks = rank(other[pairs.present])
        draws = resampled_spearman(ranks, people, pairs.resample)

        def whole(rdm: Rdm, shared: Ranks) -> tuple[Ranks, np.ndarray]:
            own = ~np.isnan(rdm)
            return shared if own.sum() == len(shared.scores) else rank(rdm[own]), own

        p = np.nan
        if n_permutations:
            p = permutation_p(whole(other, ranks), whole(self.rdm, people), n_permutations, self.seed)
        return estimate("rho", draws, "ci") | {"p": p, "n": pairs.n_words, "n_pairs": len(ranks.scores)}, draws


class Variables:
    """The spaces of single variables, such as concreteness."""

    def __init__(self, values: pd.DataFrame, seed: int) -> None:
        self.values, self.seed = dict(zip(values, standardised(values.to_numpy(float)).T, strict=True)), seed
        self._pairs: Pairs | None = None

    def partial(self, rdm: Rdm) -> list[Row]:
        """An RDM's correlation with each variable's, given the others'."""
        pairs, ranks, correlations = self._among_themselves(~np.isnan(rdm))
        own = rank(rdm[pairs.present])
        for column, other in enumerate(ranks, 1):
            correlations[:, 0, column] = correlations[:, column, 0] = resampled_spearman(own, other, pairs.resample)
        rows, degrees = [], len(own.scores) - len(ranks) - 1
        for name, rho, draws in zip(
            self.values, correlations[0, 0, 1:], partial_correlations(correlations).T, strict=True
        ):
            t = draws[0] * np.sqrt(max(degrees, 0) / max(1 - draws[0] ** 2, 1e-15))
            tests = {"p": two_sided_p(draws), "p_as_published": 2 * student.sf(abs(t), degrees), "n": pairs.n_words}
            rows.append({"variable": name, "rho": rho} | estimate("partial_rho", draws, "ci") | tests)
        return rows

    def _among_themselves(self, present: np.ndarray) -> tuple[Pairs, list[Ranks], np.ndarray]:
        if self._pairs is None or not np.array_equal(present, self._pairs.present):
            self._pairs = Pairs(present, self.seed)
            self._ranks = [rank(euclidean_rdm(values[:, None])[present]) for values in self.values.values()]
            self._correlations = np.tile(np.eye(1 + len(self._ranks)), (1 + N_RESAMPLES, 1, 1))
            for (i, first), (j, second) in combinations(enumerate(self._ranks, 1), 2):
                draws = resampled_spearman(first, second, self._pairs.resample)
                self._correlations[:, i, j] = self._correlations[:, j, i] = draws
        return self._pairs, self._ranks, self._correlations


def without(vectors: Vectors, variable: np.ndarray) -> Vectors:
    """The residuals of a ridge regression on a standardised variable. The mean stays, as centring moves cosines too."""
    return vectors - np.outer(variable, variable @ vectors / (variable @ variable + _PENALTY))


def removal(vectors: Vectors, people: Reference, variables: Mapping[Any, np.ndarray], n_shuffles: int) -> list[Row]:
    """How far the alignment drops when each variable is removed, and whether further than for its shuffles."""
    rdm = cosine_rdm(vectors)
    pairs, human = people.shared_with(rdm)
    whole = rank(rdm[pairs.present])
    before, rows = resampled_spearman(whole, human, pairs.resample), []
    for name, values in variables.items():
        rng = np.random.default_rng([people.seed, 3])
        removed = rank(cosine_rdm(without(vectors, values))[pairs.present])
        after = resampled_spearman(removed, human, pairs.resample)
        shuffled = (
            rank(cosine_rdm(without(vectors, rng.permutation(values)))[pairs.present]) for _ in range(n_shuffles)
        )
        controls = before[0] - np.array([spearman(ranks, human) for ranks in shuffled])
        # Resampling does not refit the regression. How much its luck matters shows in the shuffles, so each
        # resample faces one of them.
        luck = (controls - controls.mean()) * np.sqrt((n_shuffles + 1) / (n_shuffles - 1))
        over_control = before - after - controls.mean() - np.resize(luck, len(before))
        t, p = williams_test(before[0], after[0], spearman(whole, removed), len(whole.scores))
        rows.append(
            {"variable": name, "rho": before[0], "rho_without": after[0]}
            | estimate("drop", before - after, "ci")
            | {"shuffled_drop": controls.mean(), "p": two_sided_p(over_control), "n": pairs.n_words}
            | {"williams_t": t, "p_as_published": p}
        )
    return rows
