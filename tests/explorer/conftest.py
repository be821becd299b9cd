import json
import shutil

import invented
import pandas as pd
import pytest
import study
import tiny
import torch

from groundlab.explorer import launch
from groundlab.lab import rank_stored

MARKUP = "<img src=x onerror=window.hit=1>${window.hit=1}{{#if}}"


@pytest.fixture(scope="package")
def made(tmp_path_factory):
    """A whole run, with steering, a profile, and markup in a word and a label; and a ranking of prompt files."""
    folder = invented.write_tasks(tmp_path_factory.mktemp("explorer"))
    config, listing = study.write_study(folder), folder / "listing.toml"
    listing.write_text(
        listing.read_text().replace('user = "List four for <{word}>"', 'prefill = "{word}:"\nmax_tokens = 20')
    )
    hf = tiny.make_talkative(tiny.hf_model())
    hf.lm_head.weight.data[tiny.tokenizer().convert_tokens_to_ids(list("1234567")), 1:] = torch.randn(7, 31) / 10
    tiny.save_model(folder / "model", hf)
    norms = pd.read_csv(folder / "norms.csv", index_col=0)
    norms.loc[MARKUP] = 7, 1, 7, 1
    norms.to_csv(folder / "norms.csv")
    config.write_text(config.read_text() + '[behavior]\ntasks = ["listing.toml", "rate.toml"]\nruns = 2\n')
    study.make_lab(config, folder / "main").run()
    described = json.loads((folder / "main/features.json").read_text())
    described[0]["label"] = {"text": f"fruit {MARKUP}", "score": 0.7}
    (folder / "main/features.json").write_text(json.dumps(described))
    (folder / "authors").mkdir()
    cells = {word: {"9": {"5": row["emotion"], "6": row["color"]}} for word, row in norms.iterrows()}
    (folder / "authors/prompt1.json").write_text(json.dumps(cells))
    rank_stored(folder / "authors", folder / "norms.csv", folder / "ranked", controls=["length"])
    return folder


@pytest.fixture
def runs(made, tmp_path):
    return [shutil.copytree(made / name, tmp_path / name) for name in ("main", "ranked")]


@pytest.fixture
def serve(monkeypatch):
    apps = []

    def start(runs, **options):
        apps.append(launch(runs, coder=tiny.LengthCoder(), **options))
        return apps[-1].local_url

    for name in ("GRADIO_TEMP_DIR", "GRADIO_ANALYTICS_ENABLED"):
        monkeypatch.setenv(name, "")  # so that what `launch` sets is undone
    yield start
    for app in apps:
        app.close()
