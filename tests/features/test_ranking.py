import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.stats import pearsonr

import groundlab as gl
from groundlab.features.ranking import rank_features, shared_ratings
from groundlab.store.activations import Activations

WORDS = [f"w{number}" for number in range(40)]


def random_case(seed, n_features=6, n_dimensions=3):
    rng = np.random.default_rng(seed)
    shape = (2, 2, len(WORDS), n_features)  # layer, prompt, word, feature
    dense = rng.exponential(50, shape) * (rng.random(shape) < 0.3)
    ratings = pd.DataFrame(rng.normal(4, 1, (len(WORDS), n_dimensions)), WORDS).add_prefix("d")
    candidates = pd.DataFrame([(layer, f) for layer in (9, 4) for f in range(n_features)], columns=["layer", "feature"])
    return dense, ratings, candidates


def stored(dense):
    return Activations(WORDS, {layer: csr_array(np.vstack(rows)) for layer, rows in zip((9, 4), dense, strict=True)})


@given(st.integers(0, 1000))
def test_scores_equal_scipys_whatever_is_missing_constant_or_reordered(seed):
    dense, ratings, candidates = random_case(seed)
    dense[0, 0, :, 0], dense[1, 1, :, 1], dense[1, 0, :, 2] = 0, 0.1, 1e5 + dense[1, 0, :, 2]
    ratings.iloc[::3, 1] = np.nan
    ranking = rank_features(stored(dense), ratings.sample(frac=1, random_state=seed), pd.concat([candidates] * 2))
    assert len(ranking) == 3 * 12
    for row in ranking.itertuples():
        rated = ratings[row.dimension].notna().to_numpy()
        prompts = dense[int(row.layer == 4), :, :, row.feature][:, rated]
        expected = [pearsonr(x, ratings[row.dimension][rated]).statistic if np.ptp(x) else 0 for x in prompts]
        assert [row.r_prompt1, row.r_prompt2, row.r, row.n] == pytest.approx(
            [*expected, np.mean(expected), rated.sum()], abs=1e-9
        )
    assert all(table["r"].is_monotonic_decreasing for _, table in ranking.groupby("dimension"))


def test_undefined_dimensions_are_dropped_and_foreign_norms_refused():
    dense, ratings, _ = random_case(0)
    ratings["d1"], ratings.iloc[2:, 2] = 3.0, np.nan
    assert shared_ratings(stored(dense), ratings).columns.tolist() == ["d0"]
    with pytest.raises(gl.GroundlabError, match="share no word"):
        shared_ratings(stored(dense), ratings.rename(index=str.upper))
