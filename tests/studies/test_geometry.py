import json
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

import groundlab as gl
from groundlab.geometry.probing import space_p
from groundlab.models import words as reading
from groundlab.stats.probe import PENALTIES

WORDS = ["".join(letters) + "s" * (n % 4) for n, letters in enumerate(product("bcdfg", "aeiou", "lmnprt"))]


@pytest.fixture
def world(tmp_path):
    """Vectors that hold `joy` and `size` and not `noise`, saved in another order than the norms of 120 of them."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(150, 3))
    vectors = pd.DataFrame(
        (hidden[:, :2] @ rng.normal(size=(2, 12)) + rng.normal(size=(150, 12))) * np.arange(1, 13) + 9, WORDS
    ).round(4)
    (tmp_path / "v.vec").write_text("150 12\n" + vectors[::-1].to_csv(sep=" ", header=False))
    norms = pd.DataFrame(hidden + 4, pd.Index(WORDS, name="word"), ["joy", "size", "noise"])[:120]
    norms.to_csv(tmp_path / "norms.csv")
    return vectors, norms, {"vectors": tmp_path / "v.vec", "norms": tmp_path / "norms.csv", "out": tmp_path / "out"}


def test_a_probe_finds_what_is_there_and_marks_its_predictions(world):
    vectors, norms, files = world
    table = gl.probe(**files, predict=WORDS[118:]).set_index("dimension")
    assert (table["p_fdr"] < 0.01).tolist() == [True, True, False] and (table["n"] == 120).all()
    np.testing.assert_allclose(table["p_fdr"], stats.false_discovery_control(table["p"]))
    held_out = (
        pd.read_csv(files["out"] / "held_out.csv")
        .pivot(index="word", columns="dimension", values="predicted")
        .loc[norms.index, norms.columns]
    )
    np.testing.assert_allclose(table["spearman"], held_out.corrwith(norms, method="spearman"), atol=1e-6)
    np.testing.assert_allclose(table["r2"], r2_score(norms, held_out, multioutput="raw_values"), atol=1e-6)
    assert (table["r2_low"] < table["r2"]).all() and (table["r2"] < table["r2_high"]).all()
    spaces = [pdist(stats.zscore(own)) for own in (norms, held_out)]
    assert pd.read_csv(files["out"] / "rsa.csv")["rho"].item() == pytest.approx(
        stats.spearmanr(*spaces).statistic, abs=1e-6
    )
    predicted, z = (
        pd.read_csv(files["out"] / "predicted.csv"),
        (vectors - vectors[:120].mean()) / vectors[:120].std(ddof=0),
    )
    assert predicted["word"].tolist() == WORDS[120:] and set(predicted["source"]) == {"predicted"}
    expected = RidgeCV(PENALTIES).fit(z[:120], norms["joy"]).predict(z[120:]).clip(*norms["joy"].agg(["min", "max"]))
    np.testing.assert_allclose(predicted["predicted_joy"], expected, atol=1e-4)
    gl.probe(**files, seed=1)
    assert not (files["out"] / "predicted.csv").exists()


def test_the_predicted_space_is_not_called_like_peoples_by_chance():
    def p(seed, signal):
        rng = np.random.default_rng(seed)
        vectors = rng.normal(size=(60, 10))
        return space_p(vectors, pd.DataFrame(rng.normal(size=60) + signal * vectors[:, 0], WORDS[:60]), 39, seed)

    assert np.mean([p(seed, 0) <= 0.05 for seed in range(100)]) <= 0.1 and p(0, 2) == 1 / 40


def test_senses_of_a_word_do_not_give_each_other_away(tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(150, 300)), WORDS).to_csv(tmp_path / "v.csv", index_label="word")
    joy = pd.Series(rng.normal(size=150), WORDS, name="joy")
    pd.concat([joy, joy + 0.01]).to_csv(tmp_path / "n.csv", index_label="word")
    table = gl.probe(
        f"{tmp_path}/n.csv::duplicates=apart", tmp_path / "out", vectors=tmp_path / "v.csv", permutations=0
    )
    assert table["n"].item() == 300 and table["spearman"].item() < 0.2


def test_a_missing_rating_costs_only_its_own_dimension(world):
    _, norms, files = world
    whole = gl.probe(**files, permutations=0)
    norms.assign(size=norms["size"][10:]).to_csv(files["norms"])
    gaps = gl.probe(**files, permutations=0)
    assert gaps["n"].tolist() == [120, 110, 120] and gaps["spearman"][0] == pytest.approx(whole["spearman"][0])


@pytest.mark.parametrize("standardise", [True, False])
def test_rsa_on_ratings_and_what_it_rests_on(world, standardise):
    vectors, norms, files = world
    table = gl.rsa(**files, variables="joy,noise,length", standardise=standardise)
    model = pdist(stats.zscore(vectors[:120]) if standardise else vectors[:120], "cosine")
    assert table["rho"].item() == pytest.approx(stats.spearmanr(model, pdist(stats.zscore(norms))).statistic, abs=1e-6)
    partial = pd.read_csv(files["out"] / "partial.csv").query("p_fdr < 0.01")
    assert partial[["space", "variable"]].values.tolist() == [
        ["people", "joy"],
        ["people", "noise"],
        ["vectors", "joy"],
    ]
    assert pd.read_csv(files["out"] / "removal.csv").query("p_fdr < 0.01")["variable"].tolist() == ["joy"]


def test_a_vector_of_zeros_is_named_and_left_out(world, tmp_path):
    vectors, norms, files = world
    vectors.loc[WORDS[5]] = 0
    vectors.to_csv(tmp_path / "v.csv", index_label="word")
    row = gl.rsa(**files | {"vectors": tmp_path / "v.csv"}, variables="joy").iloc[0]
    kept = norms.index.drop(WORDS[5])
    spaces = pdist(stats.zscore(vectors.loc[kept]), "cosine"), pdist(((norms - norms.mean()) / norms.std()).loc[kept])
    assert (row["rho"], row["n_pairs"]) == (pytest.approx(stats.spearmanr(*spaces).statistic, abs=1e-6), 119 * 118 / 2)
    assert f"pairs are left out: {WORDS[5]}." in (files["out"] / "report.html").read_text()


def test_selected_stimuli_go_through_a_study_and_into_rsa(world, tmp_path, groundlab):
    vectors, norms, files = world
    norms.assign(noise=norms["noise"] + norms["joy"] / 2).to_csv(files["norms"])
    stimuli = gl.select_stimuli(
        files["norms"], tmp_path / "set", spread="joy", size=15, controls="noise,length"
    ).set_index("word")
    assert stimuli.index.is_unique and stimuli["joy"].std() > 1.2 * norms["joy"].std()
    assert stimuli.corr()["joy"][1:].abs().max() < 0.05
    trials = pd.read_csv(tmp_path / "set/triplets.csv", keep_default_na=False)
    assert len({frozenset(row) for row in trials.iloc[:, :3].to_numpy()}) == len(trials) == 455
    distances = pd.DataFrame(
        squareform(pdist(stats.zscore(vectors.loc[stimuli.index]), "cosine")), stimuli.index, stimuli.index
    )
    trials["odd"] = [
        min((distances.loc[a, b], c), (distances.loc[a, c], b), (distances.loc[b, c], a))[1]
        for a, b, c, _ in trials.to_numpy()
    ]
    trials.to_csv(tmp_path / "set/triplets.csv", index=False)
    with pytest.raises(gl.GroundlabError, match="may hold answers"):
        gl.select_stimuli(files["norms"], tmp_path / "set", spread="joy", size=15)
    trials.assign(rater=np.arange(455) % 6).to_csv(tmp_path / "answers.csv", index=False)
    status, printed, _ = groundlab(
        "rsa", "--vectors", files["vectors"], "--triplets", tmp_path / "answers.csv", "--out", files["out"]
    )
    row = pd.read_csv(files["out"] / "rsa.csv").iloc[0]
    assert status == 0 and row["accuracy"] == 1 and row["rho"] > 0.9 and "noise ceiling is .9" in printed


def test_stimuli_come_from_one_cluster(tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(150) % 3
    pd.DataFrame(
        8 * np.eye(12)[groups]
        + rng.normal(size=(150, 12)) / 9
        + 5 * np.eye(12)[groups + 3]
        + 5 * np.eye(12)[groups + 6],
        WORDS,
    ).to_csv(tmp_path / "v.csv", index_label="word")
    pd.Series(rng.normal(size=150) * np.where(groups == 1, 3, 1), WORDS, name="joy").to_csv(
        tmp_path / "n.csv", index_label="word"
    )
    options = {"spread": "joy", "size": 10, "clusters": 3, "controls": "length", "length": "3-5"}
    stimuli = gl.select_stimuli(tmp_path / "n.csv", tmp_path / "out", vectors=tmp_path / "v.csv", **options)
    assert {WORDS.index(word) % 3 for word in stimuli["word"]} == {1} and stimuli["length"].max() <= 5


def test_a_model_is_probed_layer_by_layer_once(world, tmp_path, monkeypatch, groundlab):
    _, norms, files = world
    norms.assign(vowel=["aeiou".index(word[1]) for word in norms.index])[["vowel", "noise"]].to_csv(files["norms"])
    model = tiny.save_model(tmp_path / "model", tiny.hf_model(seed=7))
    arguments = (
        "--model",
        model,
        "--norms",
        files["norms"],
        "--layers",
        "0,3",
        "--permutations",
        99,
        "--out",
        files["out"],
    )
    assert groundlab("probe", *arguments)[0] == 0
    table = pd.read_csv(files["out"] / "probe.csv").set_index(["dimension", "layer"])
    assert (
        table.index.tolist() == list(product(["vowel", "noise"], [-1, 0, 3])) and table.loc[("vowel", -1), "r2"] > 0.9
    )
    np.testing.assert_allclose(table["over_untrained"], table["spearman"] - table["untrained_spearman"], atol=1e-8)
    assert table["over_untrained"].abs().max() > 0.01 and table.loc[("vowel", -1), "over_embeddings"] == 0
    with monkeypatch.context() as patch:
        patch.setattr(reading, "load_for_words", None)
        assert groundlab("probe", *arguments)[0] == 0
    assert groundlab("probe", *arguments, "--pooling", "first")[0] == 0
    assert pd.read_csv(files["out"] / "probe.csv")["r2"][0] < 0.2  # the first letter says nothing of the vowel
    assert groundlab("rsa", *arguments)[0] == 2  # another command's folder
    assert gl.rsa(tmp_path / "rsa", model=model, norms=files["norms"], variables="length")["layer"].tolist() == list(
        range(-1, 6)
    )


def test_sae_features_serve_as_vectors(world, tmp_path):
    _, norms, files = world
    (folder := tmp_path / "activations").mkdir()
    for prompt, sign in ((1, 1), (2, -1)):  # only the mean over prompts is `joy`
        cells = {
            word: {"9": {"7": 20 + joy + sign * noise}, "17": {"3": size}}
            for word, (joy, size, noise) in norms.iterrows()
        }
        (folder / f"prompt{prompt}.json").write_text(json.dumps(cells))
    table = gl.probe(**files | {"vectors": folder}, permutations=0).query("r2 > 0.99")
    assert table[["dimension", "layer"]].values.tolist() == [["joy", 9], ["size", 17]]


def test_an_rdm_too_large_is_refused_before_any_model_is_looked_for(tmp_path):
    with pytest.raises(gl.GroundlabError, match=r"39,707 words.*limit is 6,000.*--max-words"):
        gl.rsa(tmp_path / "out", model="no/such-model", norms="lancaster-perceptual")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["probe", "rsa"])
def test_vectors_from_a_file_need_no_torch(world, command):
    script = "import sys; from groundlab.cli import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    options = [f"--{name}={path}" for name, path in world[2].items()]
    assert subprocess.run([sys.executable, "-c", script, command, *options]).returncode == 0
