import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import study
import tiny

# The best of 2,569 features on each Troche dimension, from an independent loop over scipy.stats.pearsonr.
BEST = {
    "emotion": (29, 472, 0.647113),
    "polarity": (29, 287, 0.477419),
    "social": (22, 828, 0.512901),
    "moral": (29, 287, 0.564856),
    "motion_self": (29, 132, 0.425849),
    "thought": (29, 385, 0.536146),
    "color": (29, 1237, 0.473541),
    "taste_smell": (22, 193, 0.575146),
    "tactile": (29, 1899, 0.498573),
    "visual_form": (22, 223, 0.573432),
    "auditory": (29, 1574, 0.41996),
    "space": (29, 31, 0.238551),
    "quantity": (29, 542, 0.3256),
    "time": (29, 2931, 0.385098),
}

# From an independent implementation, as means over ten seeds: held-out r and its SD between seeds, the chance level,
# the partial r given visual form, and ridge with its SD.
EVIDENCE = {
    "emotion": (0.6456, 0.0008, 0.1399, 0.601415, 0.8743, 0.0029),
    "polarity": (0.477, 0.0005, 0.1435, 0.367874, 0.774, 0.0057),
    "social": (0.5086, 0.0063, 0.1352, 0.394403, 0.8682, 0.0024),
    "moral": (0.5646, 0.0005, 0.1357, 0.381009, 0.8726, 0.0022),
    "motion_self": (0.3914, 0.0273, 0.14, 0.278616, 0.752, 0.0022),
    "thought": (0.5358, 0.0003, 0.1223, 0.247978, 0.9019, 0.0016),
    "color": (0.466, 0.0118, 0.1546, 0.263133, 0.8301, 0.0035),
    "taste_smell": (0.5737, 0.0013, 0.1592, 0.556595, 0.8908, 0.0042),
    "tactile": (0.4848, 0.0065, 0.1341, 0.199544, 0.8549, 0.0019),
    "visual_form": (0.5731, 0.0005, 0.1203, float("nan"), 0.9214, 0.0017),
    "auditory": (0.4171, 0.0009, 0.1463, 0.429778, 0.7964, 0.0046),
    "space": (0.2256, 0.0159, 0.13, 0.264191, 0.6568, 0.0063),
    "quantity": (0.3241, 0.0013, 0.139, 0.314601, 0.7451, 0.0052),
    "time": (0.3451, 0.0094, 0.1337, 0.1085, 0.8257, 0.0044),
}


def test_run_then_rank_then_cloze_check(groundlab, tmp_path):
    config = study.write_study(tmp_path)
    status, printed, _ = groundlab("run", config, "--out", tmp_path / "run", "--set", "steering.enabled=false")
    assert status == 0 and "report.html" in printed
    groundlab("rank", "--activations", tmp_path / "run", "--norms", tmp_path / "norms.csv", "--out", tmp_path / "again")
    assert (tmp_path / "again/ranking.csv").read_text() == (tmp_path / "run/ranking.csv").read_text()
    _, printed, _ = groundlab("cloze", "check", tmp_path / "corpus.jsonl", "--model", tmp_path / "model")
    assert "median_rank" in printed and "48 sentences for 12 nouns" in printed


def test_sae_check_and_the_cloze_builders(groundlab, tmp_path):
    status, printed, _ = groundlab("sae", "check", study.write_study(tmp_path), "--out", tmp_path / "run")
    assert status == 0 and "loss_recovered" in printed and printed.count("False") == 2
    nouns = tmp_path / "nouns.csv"
    groundlab("cloze", "select", "--norms", "demo", "--category", "food: gustatory > 4", "--size", 3, "--out", nouns)
    assert pd.read_csv(nouns)["category"].tolist() == ["food"] * 3
    options = ["--nouns", nouns, "--out", tmp_path / "new.jsonl", "--sentences", 1, "--attempts", 1]
    status, _, error = groundlab("cloze", "write", "--model", tmp_path / "model", *options)
    assert status == 2 and "fewer than 1 valid sentences" in error


def test_a_trained_sae_goes_into_a_run(groundlab, tmp_path):
    config, saes = study.write_study(tmp_path), tmp_path / "trained"
    (tmp_path / "text.txt").write_text(
        "".join(f"{number * 7919} {word}\n" for number, word in enumerate(study.WORDS * 9))
    )
    sizes = ["--width", 32, "--k", 8, "--steps", 10, "--layers", "1,3"]
    groundlab("sae", "train", "--model", tmp_path / "model", "--dataset", tmp_path / "text.txt", "--out", saes, *sizes)
    groundlab(
        "run",
        config,
        "--out",
        tmp_path / "run",
        "--set",
        "steering.enabled=false",
        "--set",
        f"sae.path={saes}/layer_{{layer}}",
    )
    assert pd.read_csv(tmp_path / "run/layers.csv")["n_features"].tolist() == [32, 32]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "gemma"], "The presets: demo"),
        (["run", "demo", "--set", "norm=troche"], "Did you mean 'norms'"),
        (["run", "demo", "--set", "norms"], "KEY=VALUE"),
        (["rank", "--activations", "nowhere", "--norms", "demo", "--out", "out"], "neither a run nor"),
        (["rank", "--activations", "release", "--norms", "demo", "--out", "out"], "share no word"),
        (["cloze", "check", "release"], "is empty"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(groundlab, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "release").mkdir()
    (tmp_path / "release/prompt1.json").write_text('{"zzz": {"9": {"1": 5}}}')
    status, _, error = groundlab(*arguments)
    assert status == 2 and message in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["release"]


@pytest.mark.parametrize("command", ["--help", "cloze check", "rank --activations . --norms demo --out out"])
def test_commands_that_need_no_model_need_no_torch(tmp_path, command):
    (tmp_path / "prompt1.json").write_text('{"bacon": {"9": {"1": 5}}, "guitar": {"9": {}}, "axis": {"9": {}}}')
    script = "import sys; sys.modules['torch'] = None; from groundlab.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", script, *command.split()], cwd=tmp_path).returncode == 0


@pytest.mark.data
def test_rank_reproduces_the_gemma_results(groundlab, authors_activations, tmp_path):
    groundlab("rank", "--activations", authors_activations, "--norms", "troche", "--out", tmp_path)
    ranking = pd.read_csv(tmp_path / "ranking.csv")
    assert len(ranking) == 2569 * 14
    for row in ranking[ranking["rank"] == 1].itertuples():
        assert (row.layer, row.feature, row.r) == pytest.approx(BEST[row.dimension], abs=1e-6)
    evidence = pd.read_csv(tmp_path / "evidence.csv")
    for row in evidence.itertuples():
        held_out, held_out_sd, null, partial, ridge, ridge_sd = EVIDENCE[row.dimension]
        assert row.heldout_r == pytest.approx(held_out, abs=max(0.01, 3 * held_out_sd))
        assert row.ridge_r == pytest.approx(ridge, abs=max(0.01, 3 * ridge_sd))
        assert row.null_p95 == pytest.approx(null, abs=0.01)
        assert row.partial_r == pytest.approx(partial, abs=1e-6, nan_ok=True)
    assert evidence[["heldout_r", "null_p95", "ridge_r"]].mean().tolist() == pytest.approx(
        [0.467, 0.138, 0.826], abs=0.015
    )


def test_steer_adds_to_a_finished_run(groundlab, tmp_path, monkeypatch):
    monkeypatch.setattr("groundlab.lab.stages.make_coder", lambda _recorder: tiny.LengthCoder())
    run = tmp_path / "run"
    groundlab("run", study.write_study(tmp_path), "--out", run)
    before = (run / "steering.csv").read_bytes()

    def conditions(*options):
        status, printed, error = groundlab("steer", run, "--no-controls", *options)
        assert status == 0, error
        report = Path(printed.rpartition("Report: ")[2].strip())
        return pd.read_csv(report.with_name("steering.csv"))["condition"].unique().tolist()[1:]

    assert conditions("--add", "5/probe:color", "--scale", "1/7", "--dose", "0.5,1,2", "--on", "prompt") == [
        *(f"add 5/probe:color at dose {dose}, on the prompt" for dose in (0.5, 1, 2)),
        "scale 1/7 by 2, on the prompt",
    ]
    assert conditions("--ablate", "internal", "--top", "1,2", "--project-out", "3/0", "--together") == [
        f"internal without its top {k} with project out 3/0's row" for k in (1, 2)
    ]
    (name,) = conditions(
        "--clamp", "Color", "--set", "steering.dose_ladder=0.001", "--set", "steering.intact.relevance_kept=0"
    )
    assert name.endswith("at dose 0.001")
    assert conditions(
        "--clamp",
        "1/7",
        "--value",
        "4",
        "--ablate",
        "color",
        "--top",
        "2",
        "--to",
        "mean",
        "--set",
        "steering.words=a,b",
    ) == ["clamp 1/7 at 4", "color without its top 2, set to their means"]
    assert len(list((run / "steer").iterdir())) == 4 and (run / "steering.csv").read_bytes() == before
    mistakes = {
        "Say what to steer": [],
        "no feature 64": ["--ablate", "1/64"],
        "no SAE at layer 9": ["--ablate", "9/1"],
        "no dimension or component": ["--ablate", "joy"],
        "not a list of numbers": ["--clamp", "color", "--dose", "two"],
        "--dose goes with --clamp or --add": ["--scale", "color", "--dose", "3"],
        "Only `steering.`": ["--ablate", "color", "--set", "layers=1"],
        "cannot act on": ["--ablate", "color", "--on", "answer"],
    }
    for message, options in mistakes.items():
        status, _, error = groundlab("steer", run, *options)
        assert status == 2 and message in error
    assert groundlab("steer", tmp_path / "nowhere", "--ablate", "color")[0] == 2
