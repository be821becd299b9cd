import pandas as pd
import pytest

import groundlab as gl
from groundlab.config.settings import EvidenceConfig
from groundlab.norms.controls import load_controls, old20

NORMS = pd.DataFrame({"joy": [1, 2, 3]}, ["house", "idea", "qzxv"])


def test_the_default_is_concreteness_or_the_nearest_thing_at_hand():
    def names(norms, language="en"):
        return load_controls(norms, EvidenceConfig(), language).columns.tolist()

    assert [names(NORMS), names(NORMS.assign(visual_form=1))] == [["concreteness"], ["visual_form"]]
    assert [names(NORMS, "de"), names(NORMS, "la")] == [["length", "frequency"], ["length"]]


def test_built_in_controls():
    import wordfreq

    table = load_controls(NORMS, EvidenceConfig(controls="Length,frequency,concreteness"), "en")
    assert table["length"].tolist() == [5, 4, 4] and table.loc["qzxv"].isna().sum() == 2
    assert table.loc["idea", "frequency"] == pytest.approx(wordfreq.zipf_frequency("idea", "en"), abs=0.01)
    assert table.loc["house", "concreteness"] > 4.5 > 2 > table.loc["idea", "concreteness"]


def test_the_users_columns_are_joined_by_word_and_come_first(tmp_path):
    (tmp_path / "c.csv").write_text("word,length\nidea,70\nother,80\nhouse,90")
    table = load_controls(NORMS, EvidenceConfig(controls_file=str(tmp_path / "c.csv")), "en")
    assert table["length"].dropna().to_dict() == {"house": 90, "idea": 70}
    with pytest.raises(gl.GroundlabError, match=r"no control 'concreteness' for the language 'de'.*joy"):
        load_controls(NORMS, EvidenceConfig(controls=["concreteness"]), "de")


def test_old20_is_the_mean_distance_to_the_twenty_nearest_other_words():
    lexicon = ["cat", *(letter + "at" for letter in "bdefghjklm"), *(letter + "ot" for letter in "bdefghjklm"), "zzzzz"]
    assert old20(["cat", "cats"], lexicon).tolist() == [1.5, (1 + 10 * 2 + 9 * 3) / 20]


@pytest.mark.data
def test_old20_is_close_to_the_english_lexicon_projects():
    theirs = gl.load_norms("elp", columns="old20").dropna()[::10]
    ours = load_controls(theirs[[]], EvidenceConfig(controls="old20"), "en")["old20"]
    assert ours.corr(theirs["old20"]) > 0.97 and abs(ours.mean() - theirs["old20"].mean()) < 0.15
