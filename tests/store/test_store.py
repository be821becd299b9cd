import json

import numpy as np
import pandas as pd
import pytest

import groundlab as gl
from groundlab.store.activations import find_prompt_files, read_prompt_files
from groundlab.store.cache import Cache, ResidualCache
from groundlab.store.files import atomically
from groundlab.store.run import Run


@pytest.mark.parametrize("name", ["ranking.csv", "manifest.json"])
def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(gl.GroundlabError, match="not a groundlab run"):
        Run(tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"tool": "groundlab", "format_version": 99}))
    with pytest.raises(gl.GroundlabError, match="newer format 99"):
        Run(tmp_path)


def test_new_settings_withdraw_results_and_spare_the_users_files(tmp_path):
    Run(tmp_path).describe("run", {"seed": 0})
    for name in ("steering.csv", "notes.txt"):
        (tmp_path / name).touch()
    Run(tmp_path).describe("run", {"seed": 0})
    assert (tmp_path / "steering.csv").exists()
    with pytest.raises(gl.GroundlabError, match="results of `groundlab run`"):
        Run(tmp_path).describe("rank", {"seed": 1})
    Run(tmp_path).describe("run", {"seed": 1})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["manifest.json", "notes.txt"]


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    table = pd.DataFrame({"word": ["=1+1", "-ish", "'=quoted", "'tis", "null", "007"], "r": -0.5})
    run = Run(tmp_path)
    run.write_table("t.csv", table)
    assert (tmp_path / "t.csv").read_text().splitlines()[1:3] == ["'=1+1,-0.5", "'-ish,-0.5"]
    pd.testing.assert_frame_equal(run.read_table("t.csv"), table)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomically(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_residuals_are_found_by_prompt(tmp_path):
    store = ResidualCache(Cache(tmp_path), "model")
    store.put(3, store.ids(["a", "b"]), np.array([[1e5], [2]], np.float32))
    store.put(3, store.ids(["c"]), np.array([[3]], np.float32))
    assert store.get(3, store.ids(["c", "a", "c"])).tolist() == [[3], [1e5], [3]]
    assert store.lacks(3, store.ids(["b", "d"])).tolist() == [False, True]
    assert store.lacks(4, store.ids(["b"])).all()


def test_prompt_files_are_joined_by_word(tmp_path):
    (tmp_path / "prompt1.json").write_text(json.dumps({"a": {"9": {"1": 5}}, "b": {"9": {}}}))
    (tmp_path / "prompt2.json").write_text(json.dumps({"b": {"9": {"1": 7}}, "a": {"9": {"0": 2}}}))
    assert read_prompt_files(find_prompt_files(tmp_path)).of_feature(9, 1).tolist() == [[5, 0], [0, 7]]


@pytest.mark.parametrize(
    "text", ['{"b": {"9": {}}}', '{"a": {"8": {}}}', '{"a": {"9": {"1": NaN}}}', "[]", "{}", '{"a']
)
def test_a_faulty_prompt_file_is_named(tmp_path, text):
    (tmp_path / "prompt1.json").write_text('{"a": {"9": {"1": 5}}}')
    (tmp_path / "prompt2.json").write_text(text)
    with pytest.raises(gl.GroundlabError, match=r"prompt2\.json"):
        read_prompt_files(find_prompt_files(tmp_path))
