"""The explorer in Chromium. Every test also fails on a console error, an outside request, or markup that ran."""

import itertools
import json
import shutil
import threading
import time
from functools import partial

import pandas as pd
import pytest
import study
import tiny
from playwright.sync_api import expect, sync_playwright

import groundlab as gl

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(request):
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if request.config.getoption("--require-data") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, runs, serve):
    url, faults = serve(runs), []
    context = browser.new_context(base_url=url, permissions=["clipboard-read", "clipboard-write"])
    context.on("console", lambda message: message.type == "error" and faults.append(message.text))
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith((url, "blob:", "data:")) or faults.append(request.url))
    page = context.new_page()
    yield page
    assert not faults and not page.evaluate("window.hit") and not page.locator(".pane img").count()
    context.close()


def heading(page, text):
    expect(page.locator("h1")).to_contain_text(text)
    page.wait_for_function("!document.querySelector('.canvas:empty')")
    assert page.locator(".canvas").count() == page.locator(".canvas svg").count()


def downloaded(page, selector):
    with page.expect_download() as download:
        page.locator(selector).first.click()
    return download.value.path()


def test_from_a_dimension_to_a_steered_answer_in_three_clicks_and_the_same_in_python(page, runs, monkeypatch):
    best = pd.read_csv(runs[0] / "ranking.csv").query("dimension == 'emotion' and layer == 3").iloc[0]
    page.goto("/")
    heading(page, "model")
    expect(page.locator("[data-figure=profile] svg")).to_contain_text("asked to rate")
    page.locator(".heat tr:has-text('emotion') td a").last.click()
    heading(page, f"Feature 3/{best['feature']}")
    expect(page.locator("h2").first).to_contain_text(f"r = {best['r']:.3f}".replace("0.", "."))
    page.get_by_text("Steer with it").click()
    expect(page.get_by_label("Features")).to_have_value(f"3/{best['feature']}")
    page.get_by_role("button", name="Generate").click()
    page.get_by_text("Copy as Python").click()
    expect(page.get_by_text("Copied")).to_be_visible()

    monkeypatch.setattr(gl.Lab, "from_run", partial(gl.Lab.from_run, coder=tiny.LengthCoder()))
    exec(page.evaluate("navigator.clipboard.readText()"), names := {})
    for box, answer in zip(page.locator("[data-answer]").all(), (names["unsteered"], names["steered"]), strict=True):
        assert box.locator(".text span").last.text_content() == answer["answer"].strip("\n")
        assert [chip.get_attribute("title") for chip in box.locator(".chip").all()] == (answer["codes"] or [])
    page.get_by_role("button", name="Dose curve").click()
    expect(page.locator("#curve svg")).to_contain_text("sensorimotor")
    expect(page.locator("#curve h2")).to_contain_text(f"clamp 3/{best['feature']}")
    steps = page.locator("#curve tbody td:first-child").all_text_contents()[1:]
    assert pd.read_csv(downloaded(page, "[data-table=dose_curve]"))["step"].unique().tolist() == ["unsteered", *steps]
    page.get_by_label("Cue word or text").fill("mine")
    page.get_by_role("link", name="Features").click()
    heading(page, "Features")
    page.go_back()
    expect(page.locator("#curve svg")).to_be_visible()
    expect(page.get_by_label("Cue word or text")).to_have_value("mine")


def test_a_click_opens_its_own_row_however_the_table_is_sorted(page, runs):
    page.goto("/?view=features")
    page.get_by_label("Dimension", exact=True).select_option("moral")
    ranking = pd.read_csv(runs[0] / "ranking.csv").query("dimension == 'moral'")
    expect(page.locator("#features a").nth(3)).to_have_text("{layer}/{feature}".format(**ranking.iloc[0]))
    page.locator("th >> text=r with moral").click()
    expect(page.locator("th[aria-sort=ascending]")).to_be_visible()
    page.get_by_label("Layer", exact=True).select_option("1")
    worst = "{layer}/{feature}".format(**ranking.query("layer == 1").iloc[-1])
    expect(page.locator("#features tbody td:nth-child(2)", has_text="3")).to_have_count(0)
    table = pd.read_csv(downloaded(page, "[data-table=features]"))
    assert table["r"].tolist() == pytest.approx(ranking.query("layer == 1")["r"].tolist()[::-1], abs=1e-8)
    page.locator("#features tbody td:nth-child(3)").first.click()
    heading(page, f"Feature {worst}")
    page.go_back()
    expect(page.get_by_label("Layer", exact=True)).to_have_value("1")


def test_a_features_page_keeps_notes_reads_text_and_describes_on_demand(page, runs):
    results = gl.Results(runs[0])
    layer, index = next(place for place in results.scores.index if not results.description(*place))
    page.goto(f"/?view=feature&layer={layer}&feature={index}")
    heading(page, f"Feature {layer}/{index}")
    assert "<svg" in downloaded(page, "[data-svg=fit]").read_text()
    page.get_by_label("Your note").press_sequentially("<b>odd</b> one")
    expect(page.locator("#saved")).to_contain_text("Saved")
    page.get_by_label("Star this feature").check()
    page.get_by_label("Try your own text").fill("<i>a</i> kox")
    page.keyboard.press("Enter")
    expect(page.locator("#reading .text")).to_have_text("<i>a</i> kox")
    page.get_by_role("button", name="Find its sentences").click()
    expect(page.get_by_text("Strongest sentences")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Your note")).to_have_value("<b>odd</b> one")
    expect(page.get_by_label("Star this feature")).to_be_checked()
    expect(page.get_by_text("Promotes")).to_be_visible()
    page.goto("/?view=features&starred=on")
    expect(page.locator("#features tbody tr")).to_contain_text(["<b>odd</b> one"])


def test_a_slow_reply_does_not_show_on_another_features_page(page, monkeypatch):
    moved_on, read_text = threading.Event(), gl.Lab.read_text
    monkeypatch.setattr(gl.Lab, "read_text", lambda *given: moved_on.wait(30) and read_text(*given))
    page.goto("/?view=features")
    first, second = [page.locator("#features tbody a").nth(row).text_content() for row in (0, 1)]
    page.get_by_role("link", name=first, exact=True).click()
    page.get_by_label("Try your own text").fill("a kox")
    page.keyboard.press("Enter")
    expect(page.locator("#reading")).to_contain_text("Working")
    page.go_back()
    page.get_by_role("link", name=second, exact=True).click()
    heading(page, f"Feature {second}")
    moved_on.set()
    expect(page.locator("#reading .text")).to_have_text("a kox")
    expect(page.locator("#reading .text")).to_be_hidden()


def test_stop_ends_an_answer_and_the_next_is_whole(page, monkeypatch):
    stream_answers, steps = gl.Lab.stream_answers, []

    def endless(*given, **question):
        monkeypatch.setattr(gl.Lab, "stream_answers", stream_answers)
        for step in itertools.cycle(stream_answers(*given, **question)):
            steps.append(time.sleep(0.01))
            yield step

    monkeypatch.setattr(gl.Lab, "stream_answers", endless)
    page.goto("/?view=steering")
    page.get_by_role("button", name="Generate").click()
    expect(page.locator("[data-answer]")).to_have_count(2)
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Not finished")).to_have_count(2)
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_text("Copy as Python")).to_be_visible()
    n_steps = len(steps)
    page.wait_for_timeout(300)
    assert len(steps) == n_steps


def test_words_show_on_hover_and_markup_stays_text(page, runs):
    about = json.loads((runs[0] / "features.json").read_text())[0]
    page.goto(f"/?view=feature&layer={about['layer']}&feature={about['feature']}")
    heading(page, about["label"]["text"])
    word = about["label"]["text"].removeprefix("fruit ")
    point = page.locator("[data-figure=fit] path[aria-label^='<img']")
    point.dispatch_event("mousemove")
    expect(page.locator("#tip")).to_have_text(word)
    point.dispatch_event("click")
    heading(page, word)
    page.get_by_label("Another word").fill("Kox")
    page.keyboard.press("Enter")
    heading(page, "kox")
    expect(page.locator("[data-figure=radars] svg")).to_contain_text("The model, when asked")
    page.get_by_label("Another word").fill("koxx")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Try kox")


def test_own_norms_are_ranked_and_browsed(page, runs, tmp_path):
    results = gl.Results(runs[1])
    text = results.on_words(9, 6)[study.WORDS].rename("Größe").to_csv(sep=";", decimal=",")
    (tmp_path / "mine.csv").write_text(text, encoding="cp1252")
    page.goto("/?view=norms&run=ranked")
    page.locator("input[type=file]").set_input_files(tmp_path / "mine.csv")
    expect(page.locator("#uploaded")).to_contain_text("mine.csv is not UTF-8")
    expect(page.locator("#uploaded")).to_contain_text("as in the option encoding=cp1252.")
    page.get_by_label("Options").fill("encoding=cp1252")
    page.keyboard.press("Enter")
    expect(page.locator("#uploaded tbody")).to_contain_text("größe9/61.000")
    expect(page.locator("#uploaded")).to_contain_text("30 of 32 words match")
    page.locator("#uploaded tbody a").first.click()
    heading(page, "Feature 9/6")
    expect(page.locator("h2").first).to_contain_text("größe: r = 1.000")
    page.go_back()
    expect(page.locator("#uploaded tbody")).to_be_visible()
    page.get_by_label("run", exact=True).select_option("main")
    expect(page.locator("#uploaded tbody")).to_be_hidden()
    page.goto("/?view=norms")
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(51 * 2**20)
    page.locator("input[type=file]").set_input_files(tmp_path / "large.csv")
    expect(page.get_by_text("exceed")).to_be_visible()


def test_behaviour_two_runs_and_what_a_run_lacks(page, runs):
    page.goto("/?view=behavior&word=kox")
    heading(page, "Behavior")
    answers = pd.read_json(runs[0] / "behavior/listing/answers.jsonl", lines=True).query("word == 'kox'")
    expect(page.locator("[data-answers] .text")).to_have_text(answers["answer"].str.strip().tolist())
    published = pd.read_csv(runs[0] / "behavior/listing/leaderboard.csv")
    pd.testing.assert_frame_equal(pd.read_csv(downloaded(page, "[data-table=leaderboard]")), published)
    page.get_by_label("Task").select_option("rate")
    expect(page.get_by_text("Ratings of “kox”")).to_be_visible()
    page.goto("/?view=behavior&task=steering&word=<script>")
    expect(page.locator("[data-answers] h3")).to_have_count(2)
    page.get_by_role("link", name="Compare").click()
    heading(page, "main and ranked")
    page.get_by_role("link", name="9/5").first.click()
    heading(page, "Feature 9/5")
    expect(page.get_by_text("has no model or SAEs of its own")).to_be_visible()
    expect(page.get_by_label("Try your own text")).to_be_hidden()
    page.get_by_role("link", name="Steering").click()
    expect(page.get_by_role("alert")).to_contain_text("has no model")


def test_a_damaged_run_and_a_wrong_address_give_messages(page, runs):
    (runs[0] / "activations.safetensors").write_bytes(b"cut short")
    (runs[0] / "manifest.json").touch()
    for address, message in (
        ("", "damaged"),
        ("run=../ranked", "No run called"),
        ("run=ranked&view=feature&layer=9&feature=x", "whole number"),
    ):
        page.goto(f"/?{address}")
        expect(page.get_by_role("alert")).to_contain_text(message)
