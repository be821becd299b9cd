import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import groundlab as gl
from groundlab.norms import load_words
from groundlab.norms.downloads import data_file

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
        ("english,german,joy\ncat,Katze,1", "unclear which column"),
        ("word,joy\ncaf\xe9,1".encode("cp1252"), "UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(gl.GroundlabError, match=message):
        read(tmp_path, text)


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
