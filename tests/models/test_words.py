import numpy as np
import pytest
import tiny
import torch
import transformers

from groundlab.models.checkpoint import ENCODER_TYPES, MODEL_TYPES, inspect_checkpoint
from groundlab.models.words import load_for_words, load_tokenizer, place_words, word_vectors

WORDS = ["cat", "cats", "ice cream", "a", "猫"]


def plain(hf, tokenizer, word, before, after, pooling="mean"):
    """[layer, d_model] from one unbatched pass. The tiny tokenizer has BOS, and then a token for each byte."""
    ids, start = tokenizer(before + word + after, return_tensors="pt").input_ids, 1 + len(before)
    with torch.no_grad():
        states = torch.stack(hf(ids, output_hidden_states=True).hidden_states)[:, 0, start : start + len(word.encode())]
    return {"mean": states.mean(1), "first": states[:, 0], "last": states[:, -1]}[pooling]


def encoder(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "vocab_size": 261}
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()


@pytest.mark.parametrize("kind", ["gemma3_text", "gpt2", "llama", *ENCODER_TYPES])
def test_vectors_equal_plain_transformers(tmp_path, kind):
    hf = encoder(kind) if kind in ENCODER_TYPES else tiny.hf_model(kind)
    checkpoint = inspect_checkpoint(str(tiny.save_model(tmp_path, hf)), (*MODEL_TYPES, *ENCODER_TYPES))
    tokenizer, model = tiny.tokenizer(), load_for_words(checkpoint, "float32", "cpu")
    for pooling in ("mean", "first", "last"):
        found = word_vectors(model, place_words(tokenizer, WORDS, "Say {word}.", pooling), [-1, 0, 2])
        expected = torch.stack([plain(hf, tokenizer, word, "Say ", ".", pooling)[[0, 1, 3]] for word in WORDS], dim=1)
        np.testing.assert_allclose(found, expected, atol=2e-4)
    placed = place_words(tokenizer, WORDS, "Say {word}.", "last")
    first, again, other = (
        word_vectors(load_for_words(checkpoint, "float32", "cpu", seed), placed, [2]) for seed in (5, 5, 6)
    )
    assert np.array_equal(first, again) and not np.allclose(first, other) and not np.allclose(first, found[2])


def test_position_0_is_never_pooled():
    (placed,) = place_words(tiny.tokenizer(adds_bos=False), ["cat"], "{word}", "mean")
    assert (placed.tokens[0], placed.span) == (2, slice(1, 4))


@pytest.mark.data
def test_real_tokenizers_give_the_words_own_tokens():
    for name, known in (("openai-community/gpt2", True), ("sentence-transformers/all-MiniLM-L6-v2", False)):
        tokenizer = load_tokenizer(inspect_checkpoint(name, (*MODEL_TYPES, *ENCODER_TYPES)))
        *placed, rare = place_words(tokenizer, ["cat", "macadamia", "ice cream", "罅"], "The word is {word}.", "mean")
        assert [tokenizer.decode(own.tokens[own.span]).strip() for own in placed] == ["cat", "macadamia", "ice cream"]
        assert rare.is_known == known
