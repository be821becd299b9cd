import zipfile

import numpy as np
import pandas as pd
import pytest

import groundlab as gl
from groundlab.norms.columns import ACTIONS, PERCEPTUAL
from groundlab.norms.registered import NORMS

BRYSBAERT = "Concreteness_ratings_Brysbaert_et_al_BRM"
TABS, BOOK = {"sep": "\t"}, {"engine": "openpyxl"}


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "dimension", "file", "word", "column", "options"),
    [
        ("glasgow", "concreteness", "13428_2018_1099_MOESM2_ESM.csv", "Words", "CNC", {"skiprows": [1]}),
        ("brysbaert", "concreteness", f"{BRYSBAERT}.txt", "Word", "Conc.M", TABS),
        ("lancaster", "foot_leg", "Lynott-2020-Sensorimotor.tsv", "ENGLISH", "ENGLISH_FOOT_ACTION_MEAN", TABS),
        ("socialness", "socialness", "Ratings_sum.stat.csv", "Word", "Mean", {}),
        ("elp", "rt", "ELP_Items.csv", "Word", "I_Mean_RT", {"thousands": ",", "na_values": ["#"]}),
        (None, None, "ELP.csv", "Word", "I_NMG_Mean_RT", {"thousands": ",", "na_values": [" "]}),
        ("meld-sch", "zrt", "Tsang-2018-LexicalDecision.tsv", "CHINESE", "CHINESE_RT_ZSCORE", TABS),
        ("zhong", "haptic", "SensorimotorNormsforChineseNouns.xlsx", "simplified", "tactile", BOOK),
        ("subtlex-ch", "count", "SUBTLEX-CH-WF.xlsx", "Word", "WCount", BOOK),
        (
            "subtlex-us",
            "log_frequency",
            "SUBTLEXus74286wordstextversion.txt.xz",
            "Word",
            "Lg10WF",
            TABS | {"nrows": 74286},
        ),
    ],
)
def test_published_tables_equal_pandas_reading_by_name_and_by_path(data, name, dimension, file, word, column, options):
    read = pd.read_excel if file.endswith("xlsx") else pd.read_csv
    table = read(data / "norms" / file, keep_default_na=False, dtype={word: str}, **options)
    found = [gl.load_norms(data / "norms" / file, columns=column).iloc[:, 0]]
    for values in found + ([gl.load_norms(name)[dimension]] if name else []):
        assert values.index.is_unique and values.index.str.lower().tolist() == table[word].str.lower().tolist()
        np.testing.assert_allclose(values, table[column].astype(float))


@pytest.mark.data
def test_composites_equal_the_publishers_own(data):
    theirs = gl.load_norms(data / "norms/Lynott-2020-Sensorimotor.tsv", columns="all")
    ours = gl.load_norms("lancaster", columns="max,minkowski3")
    published = theirs[["english_sensorimotor_strength_max", "english_sensorimotor_strength_aggregated"]]
    np.testing.assert_allclose(ours, published, atol=1e-7)


@pytest.mark.data
def test_zhongs_shuffled_columns_are_not_offered_and_its_reversed_one_is_named_so():
    table = gl.load_norms("zhong", columns="all")
    assert not {"tstroke", "wfreq", "concreteness"} & set(table) and table.loc["螃蟹", "abstractness"] < 2


@pytest.mark.parametrize(
    ("name", "header", "extra"),
    [
        ("lancaster", "Word,{}.mean,Foot_leg.mean,Hand_arm.mean,Mouth.mean,Head.mean,Torso.mean,Visual.SD", []),
        ("chen", "simplified,{},leg/foot,hand/arm,mouth/throat,head,torso,embodiment", ["embodiment"]),
    ],
)
def test_files_that_are_known_only_from_descriptions(tmp_path, monkeypatch, name, header, extra):
    senses = ".mean,".join(PERCEPTUAL) if name == "lancaster" else ",".join(PERCEPTUAL).replace("haptic", "tactile")
    monkeypatch.setenv("GROUNDLAB_DATA", str(tmp_path))
    (path := tmp_path / "norms" / NORMS[name].files[0]).parent.mkdir()
    path.write_text(header.format(senses) + "\nNULL," + ",".join(f"{n}.5" for n in range(12)))
    assert gl.load_norms(name).iloc[0].to_dict() == {
        own: n + 0.5 for n, own in enumerate([*PERCEPTUAL, *ACTIONS, *extra])
    }
    path.write_text("word,visual\ncat,1")
    with pytest.raises(gl.GroundlabError, match=r"lacks .*auditory"):
        gl.load_norms(name)


def test_a_download_is_unpacked_and_a_file_with_no_address_says_where_it_goes(tmp_path, monkeypatch):
    def retrieve(_url, _hash, fname, path):
        pd.DataFrame([["Total: 9"], ["Films: 2"], ["Word", "WCount", "W/million", "W-CD"], ["的", 9, 1.5, 2]]).to_excel(
            tmp_path / "t.xlsx", header=False, index=False
        )
        with zipfile.ZipFile(path / fname, "w") as archive:
            archive.write(tmp_path / "t.xlsx", "SUBTLEX-CH-WF.xlsx")

    monkeypatch.setenv("GROUNDLAB_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.retrieve", retrieve)
    assert gl.load_norms("subtlex-ch").loc["的"].tolist() == [9, 1.5, 2]
    with pytest.raises(gl.GroundlabError, match=r"elexicon.*ELP_Items\.csv"):
        gl.load_norms("elp")


def test_the_list_credits_every_set(groundlab):
    printed = groundlab("norms", "list")[1]
    assert all(own.citation in printed and own.licence in printed and own.scale in printed for own in NORMS.values())
