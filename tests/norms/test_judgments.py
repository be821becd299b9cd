import gzip

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import groundlab as gl
from groundlab.norms.matrices import read_items, read_matrices
from groundlab.norms.triplets import read_triplets
from groundlab.norms.vectors import read_vectors

ITEMS = ["cat", "null", "ice cream", "elk"]
SQUARE = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0.0]])


def saved(tmp_path, text, name="file.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "word1,word2,word3,odd\ncat,null,ice cream,ice cream\nelk,cat,null,elk\ncat,null,elk,",
        "My study\n\nRater;Word 1;Word 2;Word 3;Odd one out\n7;CAT;null;Ice cream ;3\n8;elk;cat;NULL;1",
        "left,middle,right,response\ncat,null,ice cream,2\nelk,cat,null,0",
        "response,odd_rt,Wort1,Wort2,Wort3,odd\n1,9,cat,null,ice cream,3\n2,9,cat,null,elk,3\n1,9,a,b,c,N/A",
        "word1,word2,odd\ncat,null,ice cream\ncat,null,elk",
        "1\t2\t3\t3\t7\n1\t2\t4\t3\t8",
        "item1,item2,item3,odd\n0,1,2,3\n0,1,3,3",
    ],
)
def test_triplets_read_alike(tmp_path, text):
    words, trials, _ = read_triplets(saved(tmp_path, text), "en", ITEMS, None)
    assert np.array(words)[trials].tolist() == [["cat", "null", "ice cream"], ["cat", "null", "elk"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\nd,e,f", "needs a header"),
        ("word1,word2,word3,odd\na,b,c,", "no answers"),
        ("word1,word2,word3,odd\na,b,c,c\na,b,c,d", "Line 3 .*'d'"),
        ("word1,word2,word3,odd\na,a,c,c", "Line 2 .*three different"),
        ("word1,word2,word3,odd\na,b,c,1\na,b,d,2", "from 0 or from 1"),
        ("1,2,3,3,1\n1,2,3,1,1", "--first-item"),
        ("1,2,3,3,1\n4,1,2,1,1", "may be items, or positions"),
        ("1,2,9,3,1\n3,2,1,1,1", "does not fit"),
    ],
)
def test_unclear_triplets_are_refused(tmp_path, text, message):
    with pytest.raises(gl.GroundlabError, match=message):
        read_triplets(saved(tmp_path, text), "en", ITEMS, None)


def test_matrices_read_alike(tmp_path):
    table = pd.DataFrame(SQUARE, ITEMS, ITEMS)
    savemat(tmp_path / "m.mat", {"rdm": SQUARE})
    savemat(tmp_path / "w.mat", {"words": np.array(ITEMS, dtype=object)[:, None]})
    np.save(tmp_path / "m.npy", np.tril(SQUARE))
    pairs = table.stack().rename_axis(["word1", "word2"]).rename("distance")
    texts = [
        table[ITEMS[::-1]].to_csv(sep=";", decimal=","),
        table.where(np.triu(SQUARE) > 0).to_csv(),
        (7 - table).to_csv(),
        pairs.to_csv(),
    ]
    files = [
        tmp_path / "m.mat",
        tmp_path / "m.npy",
        *(saved(tmp_path, text, f"{n}.csv") for n, text in enumerate(texts)),
    ]
    words, matrices = read_matrices(files, "en", read_items(tmp_path / "w.mat", "en"))
    assert words == ITEMS
    np.testing.assert_allclose(np.nan_to_num(matrices), np.tile(SQUARE, (6, 1, 1)))
    with pytest.raises(gl.GroundlabError, match="not symmetric"):
        read_matrices([saved(tmp_path, (table + np.triu(SQUARE)).to_csv())], "en", None)


def test_codes_in_matrices_are_gaps_and_similarities_can_be_stated(tmp_path):
    coded = pd.DataFrame(np.where(SQUARE == 4, -99, SQUARE), ITEMS, ITEMS)
    pairs = coded.stack().rename_axis(["word1", "word2"]).rename("rating")
    for text in (coded.to_csv(), pairs.to_csv()):
        (cells,) = read_matrices([saved(tmp_path, text)], "en", None, similarity=True)[1]
        assert np.isnan(cells[1, 2]) and cells[0, 1] > cells[0, 3]
    with pytest.raises(gl.GroundlabError, match="--similarity"):
        read_matrices([tmp_path / "file.csv"], "en", None)


@pytest.mark.data
def test_the_real_judgments(data):
    items = read_items(data / "norms/item_names.tsv", "en")
    words, trials, raters = read_triplets(data / "norms/test_triplets.csv", "en", items, None)
    assert len(set(items)) == 1854 and len(trials) == 20_000 and raters.max() == 324
    assert words[trials[0, 2]] == items[127]
    odd = pd.Series(trials[:, 2]).groupby(list(np.sort(trials).T))
    assert odd.agg(lambda own: own.value_counts(normalize=True).max()).mean() == pytest.approx(0.672, abs=0.001)
    words, pairs = read_matrices([data / "norms/SimLex-999.txt"], "en", None)
    assert len(words) == 1028 and pairs[0, words.index("sly"), words.index("strange")] == pytest.approx(-2.02)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("v.vec", "4 2\r\n</s> 9 9 \r\nnull 1.5 -99 \r\nice_cream 3 4e-1 \r\nnull 7 7\r\n"),
        ("v.txt", ". 0.1 0.2\nnull 1.5 -99\nice cream 3 .4\n\n"),
        ("v.txt.gz", gzip.compress(b"null\t1.5\t-99\nice_cream\t3\t0.4\n")),
        ("v.csv", "word,0,1\nnull,1.5,-99\nice cream,3,0.4"),
        ("v.csv", ";0;1\nNULL;1,5;-99\nIce cream;3;0,4"),
        ("v.csv", ",0,1,word\n0,1.5,-99,null\n1,3,0.4,ice cream"),
        ("v.tsv", "d1\td2\tWord\n1.5\t-99\tnull\n3\t0.4\tice cream"),
    ],
)
def test_vectors_read_alike(tmp_path, name, text):
    table = read_vectors(saved(tmp_path, text, name), ITEMS, "en")
    assert table.index.tolist() == ["null", "ice cream"]
    np.testing.assert_allclose(table, [[1.5, -99], [3, 0.4]], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v.vec", "2 2\ncat 1 2\nelk 1", "Line 3"),
        ("v.vec", "2 2\ncat 1 2 3\nelk 1 2", "Line 2"),
        ("v.vec", "2 2\ncat 1 nan\nelk 1 2", "cat have gaps"),
        ("v.bin", "2 2\n", "binary"),
    ],
)
def test_damaged_vectors_are_refused(tmp_path, name, text, message):
    with pytest.raises(gl.GroundlabError, match=message):
        read_vectors(saved(tmp_path, text, name), ITEMS, "en")
