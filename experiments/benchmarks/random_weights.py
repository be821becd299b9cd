"""Random models of Gemma 3's shapes, SAEs in Gemma Scope's layout, and prompts of the paper's lengths."""

import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import groundlab as gl

_SPECIAL = {"pad_token": "<pad>", "bos_token": "<bos>", "unk_token": "<unk>"}


class Shape(NamedTuple):
    n_layers: int
    d_model: int
    n_heads: int
    d_mlp: int
    d_head: int = 256
    vocabulary: int = 262_208
    window: int = 1024
    n_features: int = 16_384


SHAPES = {
    "4b": Shape(34, 2560, 8, 10_240),
    "12b": Shape(48, 3840, 16, 15_360),
    "tiny": Shape(8, 64, 4, 128, d_head=16, vocabulary=1024, window=32, n_features=1024),
}


def random_model(shape, dtype, device):
    """Each token is spelt as its number. There is no end token, so all answers have one length."""
    numbers = map(str, range(len(_SPECIAL), shape.vocabulary))
    core = Tokenizer(models.WordLevel({text: n for n, text in enumerate([*_SPECIAL.values(), *numbers])}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    config = transformers.Gemma3TextConfig(
        num_hidden_layers=shape.n_layers,
        hidden_size=shape.d_model,
        num_attention_heads=shape.n_heads,
        num_key_value_heads=shape.n_heads // 2,
        intermediate_size=shape.d_mlp,
        head_dim=shape.d_head,
        query_pre_attn_scalar=shape.d_head,
        vocab_size=shape.vocabulary,
        sliding_window=shape.window,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=None,
        tie_word_embeddings=False,  # with a tied head, a random model only repeats its last token
    )
    torch.manual_seed(0)
    with torch.device(device):
        hf = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return gl.load_model(hf, tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=core, **_SPECIAL))


def random_sae(model, layer, n_features, threshold=1.0):
    """JumpReLU, with rows of unit length."""
    generator = torch.Generator().manual_seed(layer)
    rows = torch.nn.functional.normalize(torch.randn(n_features, model.d_model, generator=generator))
    tensors = {
        "w_enc": rows.T.contiguous(),
        "w_dec": rows,
        "b_enc": torch.randn(n_features, generator=generator) / 10,
        "b_dec": torch.randn(model.d_model, generator=generator) / 10,
        "threshold": torch.full((n_features,), threshold),
    }
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder, "params.safetensors"))
        return gl.load_sae(folder, layer=layer, device=str(model.device))


def sparse_threshold(sae, resid):
    """One at which about 60 features fire on such residuals, as in a real SAE."""
    encoder = sae.module.W_enc
    return (resid[:: max(1, len(resid) // 64)].to(encoder.device) @ encoder).topk(60).values[:, -1].median()


def random_clamp(model, prompt, layer, index):
    """A feature held at a fifth of the residual's norm."""
    value = model.record([prompt], [layer])[layer].norm().item() / 5
    return gl.Clamp(random_sae(model, layer, 64).feature(index % 64), value=value)


def paper_clamps(model, prompt, n_clamps=5, layer=None):
    """As deep as the paper's five features lie in 34 layers, or else all at `layer`."""
    depths = islice(cycle((22, 29, 29, 22, 29)), n_clamps)
    layers = [round(depth * model.n_layers / 34) if layer is None else layer for depth in depths]
    return [random_clamp(model, prompt, own, index) for index, own in enumerate(layers)]


def random_text(shape, n_tokens, rng):
    return " ".join(map(str, rng.integers(len(_SPECIAL), shape.vocabulary, n_tokens)))


def prompts_about_words(shape, n_words, n_tokens, n_shared):
    """One instruction, with a word of its own after the first `n_shared` tokens and again near the end."""
    rng = np.random.default_rng([n_tokens, n_shared])
    start, middle, end = (random_text(shape, n, rng) for n in (n_shared - 1, n_tokens - n_shared - 5, 3))
    return [f"{start} {word} {middle} {word} {end}" for word in random_text(shape, n_words, rng).split()]
