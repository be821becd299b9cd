import numpy as np
import pandas as pd
import plain
import pytest
from scipy.sparse import csr_array
from scipy.stats import bootstrap

from groundlab.features.baselines import Residuals, category_directions, compare_baselines
from groundlab.features.evidence import weigh_evidence
from groundlab.features.ranking import rank_features, rankable
from groundlab.stats.selection import assign_folds
from groundlab.store.activations import Activations

N = 300
WORDS = [f"w{number}" for number in range(N)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def features(rng, n=30):
    return rng.exponential(1, (2, N, n)) * (rng.random((2, N, n)) < 0.3)


def stored(*layers):
    activations = Activations(WORDS, {layer: csr_array(np.vstack(dense)) for layer, dense in enumerate(layers)})
    places = [(layer, feature) for layer, dense in enumerate(layers) for feature in range(dense.shape[-1])]
    return activations, pd.DataFrame(places, columns=["layer", "feature"])


def weigh(dense, ratings, controls, n_permutations=200):
    (activations, candidates), ratings = stored(dense), pd.DataFrame(ratings, WORDS)
    ranking = rank_features(activations, rankable(ratings), candidates)
    table = weigh_evidence(activations, ratings, ranking, pd.DataFrame(controls, WORDS), n_permutations, seed=0)
    return table.set_index("dimension")


def test_planted_confounded_chance_and_undefined_dimensions_are_told_apart(rng):
    dense, (concrete, real, noise, more_noise) = features(rng), rng.normal(size=(4, N))
    dense[..., 0] += (real + 1).clip(min=0) * 2
    dense[..., 1] += (concrete + 5) * 2
    dense[..., 2] += 9 - real
    few = np.where(np.arange(N) < 10, real, np.nan)
    ratings = {
        "real": real,
        "proxy": concrete + noise,
        "noise": more_noise,
        "concrete": concrete,
        "flat": 1.0,
        "few": few,
    }
    table = weigh(dense, ratings, {"concrete": concrete})
    assert table["verdict"][:5].tolist() == ["holds", "confounded", "chance", "untested", "undefined"]
    assert table.loc["few", ["n", "heldout_r"]].tolist() == pytest.approx([10, np.nan], nan_ok=True)
    row = table.loc["real"]
    assert row[["feature", "negative_feature", "stability", "p_fwe", "p_holm"]].tolist() == pytest.approx(
        [0, 2, 1, 1 / 201, 5 / 201]
    )
    assert table.loc["proxy", "other_dimension"] == "concrete" and table.loc["noise", "stability"] < 0.7
    assert row["n_firing"] == dense[..., 0].any(axis=0).sum() < N
    assert row["prompt_agreement"] == pytest.approx(np.corrcoef(dense[..., 0])[0, 1])


def test_numbers_equal_scipy_and_scikit_learn_with_gaps_in_ratings_and_controls(rng):
    dense = features(rng, 8)
    y, control = dense[:, :, :3].sum(axis=(0, 2)) + rng.normal(size=N), dense[0, :, 0] + rng.normal(size=N)
    y[::7], control[::5] = np.nan, np.nan
    row = weigh(dense, {"y": y}, {"control": control}).loc["y"]
    dense, control, y = dense[:, ~np.isnan(y)], control[~np.isnan(y), None], y[~np.isnan(y)]
    values, complete = plain.held_out(dense, y, assign_folds(len(y), 0)), ~np.isnan(control[:, 0])
    partials = [
        plain.partial(v[:, complete], y[complete], control[complete]) for v in (dense[..., row["feature"]], values)
    ]
    ours = row[["heldout_r", "partial_r", "heldout_partial_r", "n_controlled"]].tolist()
    assert ours == pytest.approx([plain.score(values, y), *partials, complete.sum()])
    theirs = bootstrap(
        [np.arange(len(y))],
        lambda i: plain.score(values[:, i], y[i]),
        n_resamples=2000,
        method="percentile",
        random_state=0,
    )
    assert [row["heldout_low"], row["heldout_high"]] == pytest.approx(theirs.confidence_interval, abs=0.02)


def test_about_one_in_twenty_shuffled_dimensions_beats_chance_and_none_survives_holm(rng):
    table = weigh(features(rng), {f"d{n}": rng.exponential(size=N) for n in range(300)}, {"c": rng.normal(size=N)}, 500)
    assert 0.02 < (table["p_fwe"] < 0.05).mean() < 0.08
    assert (table["verdict"] == "holds").mean() < 0.05 and table["p_holm"].min() > 0.05
    assert table["heldout_r"].mean() < 0.01 < 0.07 < table["r"].mean()


def test_each_baseline_finds_what_was_planted_for_it(rng):
    resid, (unit, spread, hidden) = rng.normal(size=(2, 2, N, 40)), rng.normal(size=(3, N))
    resid[1, ..., 3] = -unit
    resid[1, ..., 10:30] += spread[:, None]
    direction = np.r_[np.zeros(30), np.tile([1, -1], 5)]
    first, second = features(rng), features(rng)
    second[..., 29] = hidden + 9
    activations, candidates = stored(first, second)
    ratings = {"unit": unit, "spread": spread, "means": resid[0].mean(0) @ direction, "filtered": hidden}
    ratings = pd.DataFrame(ratings | {"sum": first[..., :5].sum(axis=(0, 2))}, WORDS)
    candidates = candidates[:-1]
    table = compare_baselines(activations, ratings, candidates, lambda n: Residuals(resid[n], direction[None]), 1000, 0)
    overall = table[table["layer"].isna()].pivot(index="dimension", columns="method", values="heldout_r")
    assert overall.loc["unit", "residual_unit"] > 0.99 and overall.loc["filtered", "any_feature"] > 0.99
    assert overall.loc["spread", "principal_component"] > 0.96 > 0.8 > overall.loc["spread", "residual_unit"]
    assert overall.loc["means", "difference_in_means"] > 0.6 > overall.loc["means", "random_direction"] > 0.1
    assert overall.loc["filtered", "best_20"] < 0.15
    assert overall.loc["sum", "best_1"] < overall.loc["sum", "best_2"] < overall.loc["sum", "best_5"]
    assert table.query("layer == 0 and dimension == 'unit'")["heldout_r"].max() < 0.15
    for method, wide in {
        "ridge_features": np.concatenate([first, second]),
        "ridge_residual": np.concatenate(resid),
    }.items():
        predicted = pd.DataFrame(plain.ridge(wide, ratings.to_numpy(), assign_folds(N, 0)), WORDS, ratings.columns)
        pd.testing.assert_series_equal(
            overall[method], predicted.corrwith(ratings).sort_index(), check_names=False, atol=1e-3
        )


def test_a_categorys_direction_is_its_mean_less_that_of_the_others():
    directions = category_directions(np.array([[1.0], [3], [10], [20]]), np.array(["a", "a", "b", "c"]))
    assert directions.tolist() == [[-13], [2], [pytest.approx(20 - 14 / 3)]]
