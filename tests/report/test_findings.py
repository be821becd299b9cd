import pandas as pd
import pytest

from groundlab.report.findings import findings
from groundlab.store.run import Run

NAN = float("nan")


def make_run(tmp_path, verdicts):
    run = Run(tmp_path)
    run.note(corpus=None)
    evidence = pd.DataFrame(
        {"dimension": ["taste", "time"], "verdict": verdicts, "r": [0.5, 0.3], "controls": "length"}
    )
    numbers = ("layer", "feature", "n", "null_p95", "heldout_r", "heldout_low", "heldout_high", "heldout_partial_r")
    run.write_table("evidence.csv", evidence.assign(**dict.fromkeys(numbers, 1), other_r=0, other_dimension="space"))
    run.write_table("baselines.csv", pd.DataFrame(columns=["dimension", "method", "layer", "heldout_r"]))
    return run


def test_each_verdict_is_put_into_words(tmp_path):
    holds, chance = findings(make_run(tmp_path / "a", ["holds", "chance"]))
    assert "1 of 2 dimensions" in holds.headline and "taste" in holds.detail and "time" not in holds.detail
    assert chance.headline.startswith("No better than chance") and "time (.300)" in chance.detail
    none, confounded, undefined = findings(make_run(tmp_path / "b", ["confounded", "undefined"]))
    assert none.headline.startswith("No feature") and "taste" in confounded.detail and "time" in undefined.detail


@pytest.mark.parametrize(
    ("low", "high", "over_random_low", "best_random", "words"),
    [
        (0.05, 0.15, 0.01, 0.09, "more than any"),
        (0.05, 0.15, 0.01, 0.11, "not clearly more"),
        (0.05, 0.15, -0.01, 0.09, "not clearly more"),
        (0.05, 0.15, NAN, 0.0, "too few random"),
        (-0.01, 0.15, 0.01, 0.0, "did not clearly change"),
        (-0.2, -0.1, 0.01, 0.0, "lowered"),
        (NAN, NAN, NAN, NAN, "too few readable"),
    ],
)
def test_a_clamp_is_said_to_work_only_when_it_beats_its_controls(
    tmp_path, low, high, over_random_low, best_random, words
):
    run = make_run(tmp_path, ["holds", "holds"])
    clamp = {"condition": "sensory", "kind": "clamp", "target": "social", "category": "social", "dimension": "taste"}
    clamp |= {
        "layer": 1,
        "feature": 2,
        "dose": 2,
        "share": 0.3,
        "n_answers": 9,
        "n_failed": 0,
        "n_words": 3,
        "gain": 0.1,
    }
    clamp |= {"ci_low": low, "ci_high": high, "gain_over_random": 0.05, "over_random_low": over_random_low}
    clamp |= {"over_random_high": 0.1}
    control = clamp | {"kind": "random", "control_for": "sensory", "gain": best_random}
    run.write_table("steering.csv", pd.DataFrame([clamp, control, control | {"category": "verbal", "gain": 0.9}]))
    finding = findings(run)[1]
    assert words in finding.headline and finding.holds == (words == "more than any")
