"""The candidate filter: features whose median activation is non-zero for several nouns of one category."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from groundlab.store.activations import Activations

CANDIDATE_COLUMNS = ["layer", "feature", "category", "n_nouns"]


def noun_medians(activations: csr_array, noun_of: np.ndarray) -> csr_array:
    """[sentence, feature] to [noun, feature], by the ordinary median over each noun's sentences, zeros included."""
    n_features, sizes = activations.shape[1], np.bincount(noun_of)
    place = pd.Series(noun_of).groupby(noun_of).cumcount().to_numpy()
    cells = activations.tocoo()
    pairs, pair_of, counts = np.unique(
        noun_of[cells.row] * n_features + cells.col, return_inverse=True, return_counts=True
    )
    # A feature that fires in under half of a noun's sentences has median 0, and most are such.
    often = 2 * counts >= sizes[pairs // n_features]
    nouns, features = np.divmod(pairs[often], n_features)
    values = np.where(np.arange(sizes.max()) < sizes[nouns, None], 0.0, np.inf)
    kept = often[pair_of]
    values[(np.cumsum(often) - 1)[pair_of[kept]], place[cells.row[kept]]] = cells.data[kept]
    values.sort(axis=1)
    middle = np.stack([(sizes[nouns] - 1) // 2, sizes[nouns] // 2], axis=1)
    medians = csr_array((np.take_along_axis(values, middle, 1).mean(1), (nouns, features)), (len(sizes), n_features))
    medians.eliminate_zeros()
    return medians


def filter_candidates(layer: int, medians: csr_array, categories: Sequence[str], min_nouns: int) -> pd.DataFrame:
    """One row for each feature and each category in which it passes. `categories` has one entry for each noun."""
    cells = medians.tocoo()
    fired = pd.DataFrame({"layer": layer, "feature": cells.col, "category": np.asarray(categories)[cells.row]})
    counts = fired.groupby(["layer", "feature", "category"]).size().reset_index(name="n_nouns")
    return counts[counts["n_nouns"] >= min_nouns]


def firing_under_every_prompt(activations: Activations) -> pd.DataFrame:
    """The candidates when there is no cloze record."""
    tables = []
    for layer in activations.layers:
        features = reduce(np.intersect1d, (np.unique(matrix.indices) for matrix in activations.by_prompt(layer)))
        tables.append(pd.DataFrame({"layer": layer, "feature": features}))
    return pd.concat(tables, ignore_index=True).reindex(columns=CANDIDATE_COLUMNS)
