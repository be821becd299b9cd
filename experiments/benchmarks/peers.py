"""What a careful user would write without groundlab."""

from contextlib import ExitStack, nullcontext, suppress
from functools import partial

import torch
from scipy.sparse import csr_array
from timing import time_in_turn

TOP_K, TOP_P = 64, 0.95  # Gemma 3 samples so


def record_in_batches(model, read, texts, size, sort=True):
    """[layer, text, d_model] at the last tokens. `read` gets right-padded batches, which need no mask."""
    tokens = model.tokenize(texts)
    order = sorted(range(len(tokens)), key=lambda row: len(tokens[row]) * sort)
    recorded = None
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens[row]) for row in rows], batch_first=True)
        last = (torch.arange(len(rows)), torch.tensor([len(tokens[row]) - 1 for row in rows]))
        own = torch.stack(read(ids.to(model.device), tuple(part.to(model.device) for part in last)))
        recorded = torch.empty(len(own), len(tokens), model.d_model) if recorded is None else recorded
        recorded[:, rows] = own.cpu().float()
    return recorded


def read_with_hooks(hf, layers, ids, last):
    """Only the wanted hooks, and an early stop."""
    read = []

    def keep(_block, _inputs, resid):
        read.append(resid[last])
        if len(read) == len(layers):
            raise StopIteration

    with ExitStack() as stack, suppress(StopIteration):
        for layer in layers:
            stack.enter_context(hf.model.layers[layer].register_forward_hook(keep))
        hf.model(ids, use_cache=False)
    return read


def read_with_lens(bridge, layers, ids, last):
    names = [f"blocks.{layer}.hook_out" for layer in layers]
    _, cache = bridge.run_with_cache(ids, names_filter=names, stop_at_layer=layers[-1] + 1, use_cache=False)
    return [cache[name][last] for name in names]


def encode_plainly(sae, resid):
    weights = sae.module
    before = torch.addmm(weights.b_enc, resid.to(weights.W_enc.device), weights.W_enc)
    sparse = (before * (before > weights.threshold)).to_sparse().cpu()
    return csr_array((sparse.values().numpy(), tuple(sparse.indices().numpy())), shape=before.shape)


def never_stop(model):
    """Give all answers one length, so that every rival samples as many tokens; and let prompts be padded."""
    tokenizer = model.tokenizer
    tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
    no_token = model.backbone.config.vocab_size
    model.hf.generation_config.update(eos_token_id=no_token, pad_token_id=tokenizer.pad_token_id)


def sampling(n_tokens, greedy):
    drawn = {"do_sample": True, "temperature": 1.0, "top_k": TOP_K, "top_p": TOP_P}
    return {"max_new_tokens": n_tokens} | ({"do_sample": False} if greedy else drawn)


def hooked(hf, clamp, attention_mask):
    """Clamp every token but a prompt's first, inside a `with` block."""
    editable = attention_mask.bool() & (attention_mask.cumsum(-1) > 1)

    def edit(_block, _inputs, resid):
        return clamp.edit(resid) if resid.shape[1] == 1 else torch.where(editable[..., None], clamp.edit(resid), resid)

    return hf.model.layers[clamp.layer].register_forward_hook(edit) if clamp else nullcontext()


def generate_with_hook(hf, batch, clamp, settings):
    with hooked(hf, clamp, batch["attention_mask"]):
        return hf.generate(**batch, **settings)


def generate_in_batches(model, generate, size, conditions, texts, n_seeds, settings):
    """Condition by condition, in batches of `size` rows. No answer may end early."""
    rows, n_tokens, answers = [text for text in texts for _ in range(n_seeds)], settings["max_new_tokens"], []
    for clamp in conditions:
        for start in range(0, len(rows), size):
            tokens = {"input_ids": model.tokenize(rows[start : start + size])}
            batch = model.tokenizer.pad(tokens, padding_side="left", return_tensors="pt")
            ids = generate(batch.to(model.device), clamp, settings)
            assert ids.shape[1] == batch["input_ids"].shape[1] + n_tokens
            answers += model.tokenizer.backend_tokenizer.decode_batch(ids[:, -n_tokens:].tolist())
    return answers


def generate_with_groundlab(model, conditions, texts, n_seeds, settings):
    """The same job, with its answers in the same order."""
    options = {"temperature": 0.0} | {name: value for name, value in settings.items() if name != "do_sample"}
    samples = model.generate_under([clamp or () for clamp in conditions], texts, range(n_seeds), **options)
    return [sample.text for condition in samples for row in condition for sample in row]


def best_size(work, sizes, repeats):
    """The batch size at which `work(size)` is fastest, of those that fit in memory."""
    seconds = {}
    for size in sizes:
        with suppress(torch.OutOfMemoryError):
            seconds |= time_in_turn({size: lambda size=size: work(size)}, repeats)[1]
    return min(seconds, key=lambda size: min(seconds[size]))


def best_generation_size(model, sizes, clamp, texts, n_seeds, settings):
    generate = partial(generate_with_hook, model.hf)
    return best_size(
        lambda size: generate_in_batches(model, generate, size, [clamp], texts, n_seeds, settings), sizes, 1
    )
