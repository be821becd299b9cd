import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import groundlab as gl
from groundlab.norms import load_words
from groundlab.norms.downloads import data_file
from groundlab.norms.joins import joined

CLEAN = pd.DataFrame(
    {"joy": [1.5, 2, np.nan, -0.25], "body_size": [1200, 3.25, 4, 5]},
    pd.Index(["null", "true", "ice cream", "nan"], name="word"),
)


def read(tmp_path, text, reader=gl.load_norms, **options):
    (tmp_path / "norms.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader(tmp_path / "norms.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "word,joy,body_size\nnull,1.5,1200\ntrue,2,3.25\nice cream,,4\nnan,-.25,5",
        "\ufeffWord;JOY;Body Size\r\nNULL;1,5;1.200\r\nTRUE;2;3,25\r\n;;\r\nIce  Cream ;NA;4\r\nNaN;\u22120,25;5\r\n",
        "My ratings\n\nExported\t2024\nid\tword\tjoy\tpos\tbody_size\n1\tnull\t1.5\tn\t1,200\n2\ttrue\t2\tadj\t3.25\n"
        "3\tice cream\t#N/A\tn\t4\n4\tnan\t-2.5E-01\tn\t+5\n",
        'sep=,\n,joy,body_size,cue\n0,"1,5",1200,null\n1,2,"3,25",true\n2,-,4,ice cream\n3,"-0,25",5,nan\n',
        "Exported by,Lab\nYear,2024\nword,joy,body_size\n,points,mm\n"
        "null,1.5,1200\ntrue,2,3.25\nice cream,-99,4\nnan,-.25,5",
        'word joy body_size\nnull 1.5 1200\ntrue 2 3.25\n"ice cream" NA 4\nnan -0.25 5',
        "Words,joy,,,body size,,\n,M,SD,N,M,SD,N\n"
        "null,1.5,1,9,1200,1,9\ntrue,2,1,9,3.25,1,9\nice cream,#,,,4,1,9\nnan,-.25,1,9,5,1,9",
        ",joy,,body size,\nword,M,SD,M,SD\nnull,1.5,1,1200,1\ntrue,2,1,3.25,1\nice cream, ,,4,1\nnan,-.25,1,5,1",
        '"word" "joy" "body_size"\n"1" "null" 1.5 1200\n"2" "true" 2 3.25\n"3" "ice cream" NA 4\n"4" "nan" -0.25 5',
        "Item,Target,joy,body_size\nA1,null,1.5,1200\nA2,true,2,3.25\nA3,ice cream,,4\nA4,nan,-.25,5\n,M,1.08,\n,N,3,4",
        "name,tags,joy,joy_sd,body_size\nnull,a;b,1.5,1,1200\ntrue,a;b,2,1,3.25\nice cream,a;b,,,4\nnan,c;d,-.25,1,5",
        ",joy,body_size\nnull,1.5,1200\ntrue,2,3.25\ntrue,2,3.25\nunrated,,\nice cream,n/a,4\nnan,-0.25,5\n",
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    pd.testing.assert_frame_equal(read(tmp_path, text), CLEAN)


def test_a_workbook_with_a_title_reads_alike(tmp_path):
    with pd.ExcelWriter(tmp_path / "norms.xlsx") as book:
        CLEAN.to_excel(book, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "My ratings"
    pd.testing.assert_frame_equal(gl.load_norms(tmp_path / "norms.xlsx"), CLEAN)


@given(
    st.dictionaries(st.from_regex("[a-z]{1,6}", fullmatch=True), st.integers(-99999, 99999), min_size=3),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", "."), (",", ",")]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, hundredths, marks):
    table = pd.DataFrame({"rating": pd.Series(hundredths) / 100}).rename_axis("word")
    text = table.to_csv(sep=marks[0], decimal=marks[1])
    pd.testing.assert_frame_equal(read(tmp_path_factory.mktemp("norms"), text), table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("cat,1\ndog,2\n", "no header"),
        ("word,joy\ncat,1\ndog,2..5\nelk,3", "Line 3 .*'2..5'"),
        ("word,joy\ncat,1\ndog,high\nelk,3", "Line 3 .*'high'"),
        ("word,joy\ncat,1\ncat,2", "several rows for: cat"),
        ("word,joy\ncat,1,5\ndog,2,5", "Line 2 .*more cells"),
        ("word,joy\ncat,1\n,2", "Line 3 .*no word"),
        ("word;joy\ncat;1,234\ndog;2,345", "decimals or thousands"),
        ("word;joy\ncat;1,5\ndog;2.5", "mixes decimal marks"),
        ("word,joy,Joy\ncat,1,2", "several columns called joy"),
        ("english,german,joy\ncat,Katze,1", "unclear which column.*--word-column"),
        ("word,joy\ncaf\xe9,1".encode("cp1252"), "UTF-8.*--encoding"),
        ("word val aro\ndog 1 2\ncat   5\nelk 2 3", "Line 3 .*too few"),
        ("word;count\ncat;1.234\ndog;567", "decimals or thousands.*--decimal"),
        ('word\tjoy\n"cat\t1\ndog\t2\nelk"\t3\nfox\t4', "Line 2 .*stray quotation"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(gl.GroundlabError, match=message):
        read(tmp_path, text)


def test_each_option_settles_what_it_is_named_for(tmp_path):
    def joy(text, **options):
        return read(tmp_path, text, **options).iloc[:, 0].dropna().to_dict()

    assert joy("词,joy\n猫,1".encode("gb18030"), encoding="gb18030") == {"猫": 1}
    assert joy("word\tjoy\ncat\t1".encode("utf-16"), encoding="utf-16") == {"cat": 1}
    assert joy("english,german,joy\ncat,Katze,1", word_column="German", language="de") == {"Katze": 1}
    assert [joy("word;joy\ncat;1,234", decimal=mark)["cat"] for mark in ("comma", "point")] == [1.234, 1234]
    assert joy("word,joy\ncat,1\ndog,x\nelk,-1.0\nfox,2", missing=["x", -1]) == {"cat": 1, "fox": 2}
    assert joy("word,joy\ncat,1\ndog,999\nelk,2", missing="none")["dog"] == 999
    assert joy("word,Conc.M,Conc.SD\ncat,1,2", columns="conc.sd") == {"cat": 2}
    assert joy("word,joy,tags\ncat,1,.1.2.", columns="joy") == {"cat": 1}
    twice = "word,joy\nbat,1\nbat (club),5\nbat,2"
    assert joy(twice, duplicates="apart") == {"bat (1)": 1, "bat (club)": 5, "bat (2)": 2}
    assert joy(twice, duplicates="mean") == {"bat": 1.5, "bat (club)": 5}
    with pytest.raises(gl.GroundlabError, match="Did you mean 'encoding'"):
        gl.load_norms(f"{tmp_path}/norms.csv::encodng=latin1")


def test_sheets_and_compressed_files(tmp_path):
    with pd.ExcelWriter(tmp_path / "norms.xlsx") as book:
        pd.DataFrame({"column": ["joy", "size"], "meaning": ["glad", "big"]}).to_excel(
            book, sheet_name="Key", index=False
        )
        CLEAN.to_excel(book, sheet_name="Means")
    pd.testing.assert_frame_equal(gl.load_norms(tmp_path / "norms.xlsx"), CLEAN)
    with pd.ExcelWriter(tmp_path / "norms.xlsx", mode="a") as book:
        (CLEAN / 2).to_excel(book, sheet_name="SDs")
    with pytest.raises(gl.GroundlabError, match=r"Means, SDs.*--sheet"):
        gl.load_norms(tmp_path / "norms.xlsx")
    pd.testing.assert_frame_equal(gl.load_norms(f"{tmp_path}/norms.xlsx::sheet=sds"), CLEAN / 2)
    (tmp_path / "norms.txt.xz").write_bytes(lzma.compress(CLEAN.to_csv(sep="\t").encode()))
    pd.testing.assert_frame_equal(gl.load_norms(tmp_path / "norms.txt.xz"), CLEAN)
    (tmp_path / "norms.txt.xz").write_bytes(lzma.compress(b"a" * 51 * 2**20, preset=0))
    with pytest.raises(gl.GroundlabError, match="over the limit"):
        gl.load_norms(tmp_path / "norms.txt.xz")


def test_a_config_takes_a_table_with_options(tmp_path):
    (tmp_path / "n.csv").write_text("word,a,b\ncat,1,2")
    (tmp_path / "c.toml").write_text('extends = "demo"\nnorms = "n.csv::columns=b"')
    assert gl.load_norms(gl.load_config(tmp_path / "c.toml").norms).columns.tolist() == ["b"]


@pytest.mark.parametrize(
    ("values", "is_code"),
    [
        ([1, 7, -99], True),
        ([1, 7, 999], True),
        ([600, 900, -999], True),
        ([100, 100, 99], False),
        ([0, 60, 99], False),
        ([-3, 3, -9], False),
    ],
)
def test_only_a_far_off_code_is_missing_and_that_is_told(tmp_path, caplog, values, is_code):
    table = read(tmp_path, "word,a,b\n" + "".join(f"w{row},{value},1\n" for row, value in enumerate(values)))
    assert table["a"].isna().tolist() == [False, False, is_code] and ("read as missing" in caplog.text) == is_code


def test_nothing_is_left_out_in_silence(tmp_path, caplog):
    read(tmp_path, "word,joy,joy_sd,mood\ncat,2,1,3\ncat,2,1,3\ndog,3,1,sad\nelk,,,ok\nfox,1,1,ok\nmean,2,1,")
    for told in ("count once: cat", "no number are left out: elk", "rest are left out: mean", ": joy_sd", ": mood"):
        assert told in caplog.text


def test_joins_go_by_spelling_then_by_capitals_and_are_counted(caplog):
    table = pd.DataFrame({"n": [1, 2, 3, 4, 5]}, ["May", "may", "HUND", "essen", "bat"])
    words = pd.Index(["may", "MAY", "Hund", "Essen", "essen", "bat (2)", "bat (club)"])
    assert joined(words, table, "t.csv")["n"].fillna(0).tolist() == [2, 0, 3, 0, 4, 5, 0]
    assert "4 of 7 words match t.csv, 1 of them with other capitals" in caplog.text


def test_export_keeps_text_as_text_and_reads_back(tmp_path, groundlab):
    (tmp_path / "in.csv").write_text("Wort;=joy;size\n-ung;0,123456789012;1\n=cmd;2;3\nNull;3;4", encoding="cp1252")
    options = ("--language", "de", "--encoding", "cp1252", "--word-column", "Wort")
    assert groundlab("norms", "export", tmp_path / "in.csv", *options, "--out", tmp_path / "out.csv")[0] == 0
    assert (tmp_path / "out.csv").read_text().split()[:3] == ["word,'=joy,size", "'-ung,0.123456789012,1", "'=cmd,2,3"]
    read_back = gl.load_norms(tmp_path / "out.csv", "de")
    assert read_back.index.tolist() == ["-ung", "=cmd", "Null"] and read_back.columns.tolist() == ["=joy", "size"]
    assert groundlab("norms", "export", tmp_path / "in.csv", "--out", tmp_path / "in.csv")[0] == 2


def test_summary_rows_go_and_words_with_their_names_stay(tmp_path):
    body = "word,joy,size\ncat,1,2\ndog,2,6\n"
    assert read(tmp_path, body + "Total,3,8\nMean:,1.5,\nSD,0.71,2.83").index.tolist() == ["cat", "dog"]
    assert read(tmp_path, body + "total,3,1\nmean,6,4").index.tolist() == ["cat", "dog", "total", "mean"]


def test_capitals_that_tell_words_apart_are_kept(tmp_path):
    text = "word,joy\nEssen,1\nessen,2\nHund,3"
    assert read(tmp_path, text, language="de").index.tolist() == ["Essen", "essen", "Hund"]
    assert read(tmp_path, text).index.tolist() == ["Essen", "essen", "hund"]


@pytest.mark.parametrize("text", ["cat\n\nWord \r\ncat\n", "word\ncat\nword\n", "A title\nid;word\n1;cat\n2;word\n"])
def test_word_lists(tmp_path, text):
    assert read(tmp_path, text, load_words) == ["cat", "word"]


def test_the_demos_norms_are_complete():
    norms = gl.load_norms("demo")
    assert norms.shape == (750, 7) and norms.notna().all(axis=None)
    assert norms.loc["bacon", "gustatory"] > 4 > norms.loc["guitar", "gustatory"]


def test_a_file_that_cannot_be_had_says_where_it_goes(tmp_path, monkeypatch):
    def offline(*_args, **_options):
        raise OSError

    monkeypatch.setenv("GROUNDLAB_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.retrieve", offline)
    with pytest.raises(gl.GroundlabError, match=r"Save https://.* as .*human_ground_truth_ratings\.csv") as caught:
        gl.load_norms("troche")
    wrong = tmp_path / str(caught.value).split(" as ")[1].removesuffix(".")
    wrong.parent.mkdir(parents=True, exist_ok=True)
    wrong.write_text("word,joy\ncat,1")
    with pytest.raises(gl.GroundlabError, match="not the published"):
        gl.load_norms("troche")


@pytest.mark.data
@pytest.mark.parametrize(("name", "shape"), [("troche", (751, 14)), ("harpaintner", (293, 4))])
def test_registered_norms_equal_pandas_reading(name, shape):
    norms = gl.load_norms(name)
    assert norms.shape == shape
    np.testing.assert_allclose(norms, pd.read_csv(data_file(name), index_col="word", keep_default_na=False))
