from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
from scipy import stats
from scipy.spatial.distance import squareform
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics.pairwise import cosine_distances

from groundlab.geometry import rdms
from groundlab.geometry.alignment import Reference, Variables, removal, without
from groundlab.geometry.rdms import cosine_rdm, euclidean_rdm, standardised


def world(seed, n_words=40):
    """Hidden variables, vectors that mix them, and people's RDM of them."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n_words, 4))
    vectors = standardised(hidden @ rng.normal(size=(4, 60)) + 2 * rng.normal(size=(n_words, 60)))
    return hidden, vectors, euclidean_rdm(hidden + 0.7 * rng.normal(size=hidden.shape))


def test_rdms_rho_and_its_interval_agree_with_rsatoolbox():
    hidden, vectors, _ = world(0, 60)
    centred = vectors - vectors.mean(axis=1, keepdims=True)  # so that its correlation distance is the cosine's
    model = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(centred), method="correlation")
    people = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(hidden), method="euclidean")
    np.testing.assert_allclose(cosine_rdm(centred), model.get_vectors()[0], atol=1e-9)
    np.testing.assert_allclose(euclidean_rdm(hidden) ** 2 / 4, people.get_vectors()[0], atol=1e-9)
    row, _ = Reference(euclidean_rdm(hidden), 0).align(cosine_rdm(centred), 99)
    assert row["rho"] == pytest.approx(rsatoolbox.rdm.compare(model, people, "spearman").item()) and row["p"] == 0.01
    model.pattern_descriptors["index"] = people.pattern_descriptors["index"] = list(range(60))
    samples = np.random.default_rng(1).integers(60, size=(400, 60))
    theirs = [
        rsatoolbox.rdm.compare(*(own.subsample_pattern("index", s) for own in (model, people)), "spearman")
        for s in samples
    ]
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(np.quantile(theirs, [0.025, 0.975]), abs=0.025)


def test_only_pairs_that_both_sides_have_are_compared():
    row, _ = Reference(np.array([1, np.nan, 3, 4, 5, 6]), 0).align(np.array([np.nan, 2, 3, 4, 5, 6]), 0)
    assert (row["rho"], row["n_pairs"]) == (pytest.approx(1), 4)


@pytest.mark.parametrize(("n_words", "gaps"), [(20, 0), (20, 0.5), (40, 0.93), (300, 0)])
def test_the_permutation_test_equals_a_plain_loop(n_words, gaps):
    rng = np.random.default_rng(0)
    model, people = (euclidean_rdm(rng.normal(size=(n_words, 3))) for _ in range(2))
    present = rng.random(len(people)) >= gaps
    square, theirs = squareform(stats.rankdata(model)), stats.zscore(stats.rankdata(people[present]))
    orders = [np.arange(n_words), *(rng.permutation(n_words) for _ in range(1000))]
    rho = np.array([squareform(square[np.ix_(order, order)], checks=False)[present] @ theirs for order in orders])
    p = Reference(np.where(present, people, np.nan), 0).align(model, 1000)[0]["p"]
    assert p == pytest.approx((rho >= rho[0]).mean(), abs=0.06)


def test_partial_correlations_and_residuals_equal_scikit_learns():
    hidden, vectors, people = world(0)
    values = pd.DataFrame({"a": hidden[:, 0], "b": hidden[:, 1].round(), "c": hidden[:, :2].sum(axis=1)})
    ranks = np.column_stack(
        [stats.rankdata(np.abs(np.subtract.outer(own, own))[np.triu_indices(40, 1)]) for own in values.to_numpy().T]
    )
    for column, row in enumerate(Variables(values, 0).partial(people)):
        rest, both = np.delete(ranks, column, axis=1), np.column_stack([stats.rankdata(people), ranks[:, column]])
        left = both - LinearRegression().fit(rest, both).predict(rest)
        assert row["partial_rho"] == pytest.approx(np.corrcoef(left.T)[0, 1])
    z = stats.zscore(hidden[:, :1])
    residuals = vectors - Ridge(alpha=1).fit(z, vectors).predict(z)
    np.testing.assert_allclose(
        cosine_rdm(without(vectors, z[:, 0])), squareform(cosine_distances(residuals), checks=False), atol=1e-9
    )


@pytest.mark.parametrize("n_words", [40, 120])
def test_resampling_words_keeps_false_alarms_down_where_williams_test_does_not(n_words):
    found = []
    for seed in range(100):
        hidden, vectors, people = world(seed, n_words)
        noise = np.random.default_rng([seed, 9]).normal(size=n_words)
        variables = Variables(pd.DataFrame({"real": hidden[:, 0], "noise": noise}), seed)
        drops, partial = removal(vectors, Reference(people, seed), variables.values, 10), variables.partial(people)
        found.append([drops[1]["p"], partial[1]["p"], drops[1]["p_as_published"], drops[0]["p"], partial[0]["p"]])
    drop, partial, williams, *power = (np.array(found) < 0.05).mean(axis=0)
    assert max(drop, partial) <= 0.09 and williams > 0.25 and (n_words < 100 or min(power) > 0.8)


def test_triplets_give_the_share_of_trials_that_parted_a_pair():
    trials = np.array([[0, 1, 2], [1, 0, 3], [2, 0, 1], [1, -1, 2]])
    np.testing.assert_allclose(rdms.from_triplets(trials, None, 4).pooled(), [1 / 3, 1 / 2, 1, 1, 1, np.nan])
    assert rdms.triplet_accuracy(np.array([1, 1, 5, 5, 5, 5.0]), trials) == pytest.approx((0.5 + 1 + 0.5) / 3)


def test_the_noise_ceiling_is_the_true_spaces_rho():
    rng, truth = np.random.default_rng(0), world(0, 150)[2]
    judged = rdms.from_matrices(np.array([squareform(truth + rng.normal(0, 4, len(truth))) for _ in range(12)]))
    assert rdms.noise_ceiling(judged, 0) == pytest.approx(stats.spearmanr(judged.pooled(), truth).statistic, abs=0.03)
    trials = rng.permuted(np.tile(list(combinations(range(15), 3)), (4, 1)), axis=1)
    assert rdms.noise_ceiling(rdms.from_triplets(trials, None, 15), 0) < 0.45  # random answers
