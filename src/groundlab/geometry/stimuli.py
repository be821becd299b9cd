"""Choose stimuli as Iaia et al. did: from one cluster of meaning, spread on a variable, and level on the controls."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from groundlab.geometry.rdms import Vectors

_NEIGHBOURS, _MAX_CHOICES, _N_STARTS = 15, 8, 20


def spectral_clusters(vectors: Vectors, n_clusters: int, seed: int) -> np.ndarray:
    """On the graph of nearest neighbours by cosine. Clusters are numbered from 1, the largest first."""
    from sklearn.cluster import SpectralClustering

    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
    neighbours = min(_NEIGHBOURS, len(vectors) // n_clusters)
    solver = "lobpcg" if len(vectors) > 2000 else "arpack"  # the second factorises the graph, which fills it in
    clustering = SpectralClustering(
        n_clusters, affinity="nearest_neighbors", n_neighbors=neighbours, eigen_solver=solver, random_state=seed
    )
    with warnings.catch_warnings(action="ignore"):  # a graph in several pieces is the easy case
        labels = clustering.fit_predict(directions)
    return 1 + np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def choose_stimuli(spread: np.ndarray, controls: np.ndarray, size: int, seed: int) -> np.ndarray:
    """One of the words nearest to each of evenly spaced values, such that the controls correlate least with those."""
    n_choices = min(_MAX_CHOICES, max(1, len(spread) // (2 * size)))
    targets = np.repeat(np.linspace(spread.min(), spread.max(), size), n_choices)
    choices = linear_sum_assignment((targets[:, None] - spread) ** 2)[1].reshape(size, n_choices)
    rng, table = np.random.default_rng(seed), np.column_stack([spread, controls])

    def confounding(sets: np.ndarray) -> np.ndarray:
        centred = table[sets] - table[sets].mean(axis=1, keepdims=True)
        unit = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12)
        return (np.einsum("sw,swc->sc", unit[..., 0], unit[..., 1:]) ** 2).sum(axis=1)

    def improved(chosen: np.ndarray) -> np.ndarray:
        before = np.inf
        while (now := confounding(chosen[None])[0]) < before - 1e-12:
            before = now
            for place, own in enumerate(choices):
                rivals = np.tile(chosen, (n_choices, 1))
                rivals[:, place] = own
                chosen = rivals[confounding(rivals).argmin()]
        return chosen

    sets = np.array([improved(choices[np.arange(size), rng.integers(n_choices, size=size)]) for _ in range(_N_STARTS)])
    best = sets[confounding(sets).argmin()]
    return best[np.argsort(spread[best], kind="stable")]


def all_triplets(words: list[str], seed: int) -> pd.DataFrame:
    """In random order, within trials and between them, with an empty column for the answers."""
    rng = np.random.default_rng(seed)
    trials = rng.permuted(rng.permutation(np.array(list(combinations(range(len(words)), 3)))), axis=1)
    return pd.DataFrame(np.array(words, dtype=object)[trials], columns=["word1", "word2", "word3"]).assign(odd="")
