import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from groundlab.features.candidates import filter_candidates, firing_under_every_prompt, noun_medians
from groundlab.store.activations import Activations


@given(st.lists(st.integers(1, 11), min_size=1, max_size=6), st.floats(0, 1), st.integers(0, 1000))
def test_medians_equal_numpys(sizes, density, seed):
    rng = np.random.default_rng(seed)
    noun_of = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    dense = rng.normal(1, 1, (len(noun_of), 9)) * (rng.random((len(noun_of), 9)) < density)
    expected = [np.median(dense[noun_of == noun], axis=0) for noun in range(len(sizes))]
    np.testing.assert_allclose(noun_medians(csr_array(dense), noun_of).toarray(), expected)


def test_five_of_ten_sentences_give_a_median_and_four_do_not():
    dense = np.zeros((10, 2))
    dense[:5, 0], dense[:4, 1] = 6, 6
    assert noun_medians(csr_array(dense), np.zeros(10, int)).toarray().tolist() == [[3, 0]]


def test_a_candidate_needs_five_nouns_of_one_category():
    medians = np.zeros((12, 3))
    medians[:5, 0], medians[2:10, 1], medians[:, 2] = 1, 1, 1
    table = filter_candidates(7, csr_array(medians), ["a"] * 6 + ["b"] * 6, 5)
    assert table.to_numpy().tolist() == [[7, 0, "a", 5], [7, 2, "a", 6], [7, 2, "b", 6]]


def test_with_no_cloze_record_candidates_fire_under_every_prompt():
    matrix = csr_array(np.array([[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]]))
    assert firing_under_every_prompt(Activations(["a", "b"], {3: matrix}))["feature"].tolist() == [0]
