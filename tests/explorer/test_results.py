import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import study
import tiny
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import groundlab as gl
from groundlab.explorer import steering
from groundlab.explorer.actions import Actions
from groundlab.explorer.page import Address
from groundlab.explorer.rendering import VIEWS, part_of, render
from groundlab.explorer.shelf import Shelf
from groundlab.lab import rank_stored


def test_scores_equal_the_published_ranking(runs):
    results, ranking = gl.Results(runs[0]), pd.read_csv(runs[0] / "ranking.csv")
    published = ranking.pivot(index=["layer", "feature"], columns="dimension", values="r")[results.scores.columns]
    np.testing.assert_allclose(results.scores, published, atol=1e-8)
    best = ranking.query("rank == 1").set_index("dimension")[["layer", "feature"]]
    assert results.winners[["layer", "feature"]].to_dict() == best.to_dict()
    np.testing.assert_allclose(results.correlations(*best.iloc[0]), published.loc[tuple(best.iloc[0])], atol=1e-8)


def test_misfits_neighbours_and_words_equal_plain_computations(runs):
    results = gl.Results(runs[0])
    layer, index = results.winners.loc["emotion", ["layer", "feature"]].astype(int)
    dense = pd.concat(
        {
            n: pd.DataFrame(m.toarray().reshape(2, -1, 64).mean(0), results.ratings.index)
            for n, m in results.activations.layers.items()
        },
        axis=1,
    )
    own, fit = dense[layer, index], results.fit(layer, index, "emotion")
    np.testing.assert_allclose(
        fit["predicted"],
        cross_val_predict(LinearRegression(), own.to_frame().to_numpy(float), fit["rating"], cv=LeaveOneOut()),
        atol=1e-4,
    )
    nearest = dense.loc[:, dense.std() > 0].corrwith(own).drop((layer, index)).nlargest(3)
    assert results.similar(layer, index, 3).set_index(["layer", "feature"])["r"].to_dict() == pytest.approx(
        nearest.to_dict(), abs=1e-5
    )
    assert results.top_words(layer, index, 2) == own.nlargest(2).index.tolist()
    firing = results.firing_for("KOX").set_index(["layer", "feature"])
    assert firing["activation"].to_dict() == pytest.approx(dense.loc["kox"][dense.loc["kox"] > 0].to_dict())
    profile, asked = (
        results.profile_of("kox"),
        pd.read_csv(runs[0] / "behavior/rate/word_means.csv").set_index(["word", "measure"]),
    )
    assert profile.loc["emotion", ["people", "from_feature", "asked"]].tolist() == [
        *fit.loc["kox", ["rating", "predicted"]],
        asked.loc[("kox", "emotion"), "mean"],
    ]


def test_other_norms_rank_as_the_command_does_and_write_nothing(runs, tmp_path):
    ratings = pd.Series(
        np.random.default_rng(5).normal(size=25), [word.upper() for word in study.WORDS[5:]], name="joy"
    )
    ratings.to_csv(tmp_path / "mine.csv", index_label="word")
    before = sorted(runs[0].rglob("*"))
    ours = gl.Results(runs[0]).with_norms(tmp_path / "mine.csv").evidence.iloc[0]
    rank_stored(runs[0], tmp_path / "mine.csv", tmp_path / "again", controls=["length"])
    theirs = pd.read_csv(tmp_path / "again/evidence.csv").iloc[0]
    assert ours[["layer", "feature", "n", "r"]].tolist() == pytest.approx(
        theirs[["layer", "feature", "n", "r"]].tolist()
    )
    assert ours["null_p95"] == pytest.approx(theirs["null_p95"], abs=0.06) and sorted(runs[0].rglob("*")) == before


def test_filters(runs):
    results, candidates = gl.Results(runs[0]), pd.read_csv(runs[0] / "candidates.csv")

    candidates = candidates[(candidates["category"] == "social") | (candidates["feature"] % 2 == 0)]
    candidates.to_csv(runs[0] / "candidates.csv", index=False)

    def places(table):
        return sorted({tuple(row) for row in table[["layer", "feature"]].to_numpy().tolist()})

    def found(**filters):
        return places(results.features("moral", **filters))

    (layer, index), labelled = places(candidates)[3], json.loads((runs[0] / "features.json").read_text())[0]
    assert (
        found(layer=1, category="taste")
        == places(candidates.query("layer == 1 and category == 'taste'"))
        != found(layer=1)
    )
    assert found(search=str(index)) == places(candidates.query("feature == @index"))
    assert found(search=f"{layer} / {index}") == [(layer, index)] and found(search="FRUIT") == [
        (labelled["layer"], labelled["feature"])
    ]
    assert found(word="kox") == sorted(set(places(results.firing_for("kox"))) & set(found()))
    results.keep_note(layer, index, "Worth a look", starred=True)
    assert found(starred=True) == found(search="worth") == [(layer, index)]


@pytest.mark.parametrize("sort", ["r", "layer", "feature"])
def test_the_pages_of_a_sorted_table_hold_each_feature_once(runs, monkeypatch, sort):
    monkeypatch.setattr("groundlab.explorer.feature_views._PAGE_SIZE", 7)
    shelf = Shelf(runs)
    n_features = len(shelf.results(None).scores)
    pages = (Address(view="features", sort=sort, order="up", page=str(n)) for n in range(-(-n_features // 7)))
    rows = pd.DataFrame([row for page in pages for row in render(shelf, page).page.context["rows"]])
    assert (
        len(rows.drop_duplicates(["layer", "feature"])) == len(rows) == n_features
        and rows[sort].is_monotonic_increasing
    )


def test_notes_outlive_a_rerun_and_stay_with_their_sae(runs, made):
    results = gl.Results(runs[0])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: results.keep_note(1, index, f"note {index}"), range(8)))
    quick = {"steering.enabled": False, "behavior.tasks": []}
    other = {"layers": [1], "sae.path": tiny.save_gemma_scope(runs[0].parent / "other", 1, seed=9)}
    for overrides, n_notes in ((quick | other, 0), (quick, 8)):
        study.make_lab(made / "study.toml", runs[0], overrides).rank()
        assert len(gl.Results(runs[0]).notes()) == n_notes
    (runs[0] / "notes.json").write_text("[{")
    with pytest.raises(gl.GroundlabError, match="damaged"):
        results.keep_note(1, 1, "new")
    assert (runs[0] / "notes.json").read_text() == "[{"


def test_no_missing_or_damaged_file_gives_a_blank_page(runs):
    for path in [path for path in runs[0].iterdir() if path.is_file() and path.name != "manifest.json"]:
        whole = path.read_bytes()
        for damage in (path.unlink, lambda path=path: path.write_bytes(b"\x00damaged")):
            damage()
            shelf = Shelf(runs)
            for view in VIEWS:
                assert re.search('<h1|role="alert"', render(shelf, Address(view=view, layer="1", feature="2")).above)
        path.write_bytes(whole)
    (runs[0] / "report.html").unlink()
    assert "unfinished" in render(Shelf(runs), Address()).above


def test_every_page_and_download_works_for_uploaded_norms(runs, tmp_path):
    (tmp_path / "mine.csv").write_text("word,a,b,c\nban,1,2,3\nkox,2,,1\nmid,3,1,4\nsun,5,5,1\nted,4,3,\nother,1,1,1")
    shelf = Shelf(runs)
    key = shelf.add_upload("main", str(tmp_path / "mine.csv"))
    for view in VIEWS:
        address = Address(view=view, run=key, layer="1", feature="9", word="bad")
        page = render(shelf, address).page
        parts = [*(("figure", name) for name in page.figures), *(("table", name) for name in page.tables)]
        assert page.template != "problem" and all("text" in part_of(shelf, address.changed(), *own) for own in parts)


FORM = steering.Form("1/2, 3/7=-4", "Clamp", 60, "value", steering.CUE, "hope", 3, 12)


def test_streamed_answers_end_as_generate_does(runs):
    lab = gl.Lab.from_run(runs[0], coder=tiny.LengthCoder())
    edit = FORM.intervention(lab)
    steps = list(lab.stream_answers(edit, "hope", seed=3, max_new_tokens=12))
    expected = lab.model.generate_under([(), edit], ["Word: hope\nProperties:"], [3], max_new_tokens=12)
    assert [row["answer"] for row in steps[-1]] == [own[0][0].text for own in expected]
    assert steps[-1][0]["answer"] != steps[-1][1]["answer"] and len(steps) == 13
    assert (
        all(steps[-1][1]["answer"].startswith(step[1]["answer"]) for step in steps) and len(steps[0][1]["answer"]) == 1
    )


def test_two_people_steering_at_once_and_one_who_cancels_leave_nothing_behind(runs):
    shelf = Shelf(runs, tiny.LengthCoder())
    actions, forms = Actions(shelf), [FORM, FORM._replace(features="3/9", amount=-80)]
    alone = [list(actions.steer("", *form))[-1] for form in forms]
    with shelf.lab(None) as lab:
        modules = list(lab.model.hf.modules())
    cancelled = actions.steer("", *FORM._replace(amount=500))
    next(cancelled), next(cancelled), next(cancelled)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in modules)
    in_turn = list(zip(*(actions.steer("", *form) for form in forms), strict=True))
    cancelled.close()
    with ThreadPoolExecutor(4) as pool:
        at_once = list(pool.map(lambda form: list(actions.steer("", *form))[-1], forms * 2))
    assert list(in_turn[-1]) == alone and at_once == alone * 2 and "Steered" in alone[0] and alone[0] != alone[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": "x" * 2001}, "limit is 2,000"),
        ({"prompt": " "}, "is empty"),
        ({"features": "taste"}, "LAYER/INDEX"),
        ({"features": "2/1"}, "no SAE at layer 2"),
        ({"features": "1/64"}, "no feature 64"),
        ({"amount": None}, "Give an amount"),
        ({"amount": 1e300, "features": "1/2"}, "finite"),
    ],
)
def test_a_bad_request_gets_a_message(runs, changes, message):
    last = list(Actions(Shelf(runs, tiny.LengthCoder())).steer("", *FORM._replace(**changes)))[-1]
    assert 'role="alert"' in last and message in last


def test_a_star_keeps_the_note_and_both_find_a_feature_that_is_no_candidate(runs):
    results = gl.Results(runs[0])
    place = next((3, index) for index in range(64) if (3, index) not in results.scores.index)
    results.keep_note(*place, "zebra")
    results.keep_note(*place, starred=True)
    assert results.notes() == {place: ("zebra", True)}
    expected = [[*place, results.correlations(*place)["emotion"]]]
    assert results.features("emotion", starred=True).to_numpy().tolist() == expected
    assert results.features("emotion", search="zeb").to_numpy().tolist() == expected
    assert len(results.features("emotion")) == len(results.scores)


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("ratings.csv", "view=feature&layer=3&feature=1"),
        ("candidates.csv", "view=features"),
        ("features.json", "view=features"),
        ("answers.jsonl", "view=behavior&task=steering"),
        ("manifest.json", "view=overview"),
    ],
)
def test_a_file_that_is_cut_short_is_named(runs, name, address):
    shelf, text = Shelf(runs), (runs[0] / name).read_text()
    (runs[0] / name).write_text("".join(text.splitlines(True)[:4]) if name.endswith("csv") else text[:50])
    problem = render(shelf, Address.parse(address)).page.context["problem"]
    assert name in problem and "is damaged" in problem


def test_uploads_may_have_any_column_names_and_compare_does_not_pass_for_them(runs, tmp_path):
    shelf = Shelf(runs)
    ratings, own_profile = shelf.results(None).ratings, shelf.results(None).profile_of("kox")
    ratings.set_axis(["layer", "feature", "r", "dimension"], axis=1).to_csv(tmp_path / "mine.csv")
    key = shelf.add_upload(None, f"{tmp_path / 'mine.csv'}::columns=all")
    assert shelf.results(key).evidence["r"].tolist() == pytest.approx(shelf.results(None).winners["r"].tolist())
    assert shelf.results(key).profile_of("kox")["from_feature"].tolist() == pytest.approx(
        own_profile["from_feature"].tolist()
    )
    for view in ("overview", "features", "word", "compare"):
        html, _, page = render(shelf, Address(view=view, run=key))
        assert page.template == view and ("These are your norms" in html) == (view != "compare")
    with pytest.raises(gl.GroundlabError, match="its column 'dimension' names what is rated"):
        shelf.add_upload(None, f"{runs[0] / 'ratings.csv'}::word_column=word")
