"""A word's vector in every layer of a causal or an encoder model: its tokens, pooled, in a template."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from jaxtyping import Float

from groundlab.errors import GroundlabError
from groundlab.models.checkpoint import Checkpoint, model_folder
from groundlab.models.hardware import choose_device
from groundlab.models.loading import load_encoder, load_model, quiet_loading
from groundlab.models.model import Model
from groundlab.models.packing import Tokens, of_equal_length
from groundlab.models.recording import token_budget

_MAX_TOKENS = 256


class Placed(NamedTuple):
    tokens: Tokens
    span: slice  # the tokens that are pooled
    is_known: bool  # whether the vocabulary can spell the word


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    return transformers.AutoTokenizer.from_pretrained(model_folder(checkpoint.name, checkpoint.revision))


def place_words(tokenizer: Any, words: Sequence[str], template: str, pooling: str) -> list[Placed]:
    """Position 0 is never pooled, since models park attention there; a word that would start gets BOS before it."""
    before, after = template.split("{word}")
    encoded = tokenizer([before + word + after for word in words], return_offsets_mapping=True, verbose=False)
    opener = next((own for own in (tokenizer.bos_token_id, tokenizer.eos_token_id) if own is not None), None)
    unknown = {tokenizer.unk_token_id} - {tokenizer.bos_token_id, tokenizer.eos_token_id}
    placed = []
    for word, tokens, offsets in zip(words, encoded.input_ids, encoded.offset_mapping, strict=True):
        if len(tokens) > _MAX_TOKENS:
            raise GroundlabError(f"{word[:40]!r} and its template are over {_MAX_TOKENS} tokens. Shorten one of them.")
        own = [i for i, (start, end) in enumerate(offsets) if start < len(before) + len(word) and end > len(before)]
        if own[:1] == [0]:
            if opener is None:
                raise GroundlabError(
                    "This tokenizer has no token to start a text. Put some before {word} in --template."
                )
            tokens, own = [opener, *tokens], [index + 1 for index in own]
        pooled = {"mean": own, "first": own[:1], "last": own[-1:]}[pooling] or [0]
        is_known = bool(own) and unknown.isdisjoint(tokens[index] for index in own)
        placed.append(Placed(tokens, slice(pooled[0], pooled[-1] + 1), is_known))
    return placed


def load_for_words(checkpoint: Checkpoint, dtype: str, device: str, untrained_seed: int | None = None) -> Any:
    """A `Model` or a transformers encoder. With a seed, it has the weights that its training would start from."""
    name = checkpoint.name
    if untrained_seed is None:
        return (
            load_encoder(name, dtype, device) if checkpoint.is_encoder else load_model(name, dtype=dtype, device=device)
        )
    config = transformers.AutoConfig.from_pretrained(model_folder(name, checkpoint.revision)).get_text_config()
    kind = transformers.AutoModel if checkpoint.is_encoder else transformers.AutoModelForCausalLM
    with torch.random.fork_rng(), choose_device(device), quiet_loading(name):
        torch.manual_seed(untrained_seed)
        hf = kind.from_config(config, dtype=getattr(torch, dtype)).eval()
    return hf if checkpoint.is_encoder else Model(hf, load_tokenizer(checkpoint), f"untrained {name}")


def word_vectors(model: Any, placed: Sequence[Placed], layers: list[int]) -> Float[np.ndarray, "layer word d_model"]:
    spans = [own.span for own in placed]
    if isinstance(model, Model):  # which cannot see what follows the word
        return model.record_spans([own.tokens[: own.span.stop] for own in placed], spans, layers).numpy()
    vectors = torch.empty(len(layers), len(placed), model.config.hidden_size)
    starts, stops = torch.tensor([(span.start, span.stop) for span in spans]).T
    for batch, tokens in of_equal_length([own.tokens for own in placed], token_budget(model.device)):
        with torch.no_grad():
            states = model(tokens.to(model.device), output_hidden_states=True).hidden_states
        positions = torch.arange(tokens.shape[1])
        inside = (starts[batch, None] <= positions) & (positions < stops[batch, None])
        shares = (inside / inside.sum(1, keepdim=True)).to(model.device)[:, None]
        vectors[:, batch] = torch.stack([(shares @ states[layer + 1].float())[:, 0] for layer in layers]).cpu()
    if not vectors.sum(-1).isfinite().all():
        raise GroundlabError(f"The vectors of {model.name_or_path} are not finite. Check its weights.")
    return vectors.numpy()
