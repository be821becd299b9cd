"""Check groundlab against plain transformers on a GPU, and time both, on random weights of Gemma 3's shapes.

    python experiments/benchmarks/gpu.py [--size 4b 12b] [--repeats 2]

It needs no network, weights or data. `--size tiny` runs anywhere.
"""

import argparse
from functools import partial
from types import SimpleNamespace

import numpy as np
import peers
import torch
from random_weights import (
    SHAPES,
    paper_clamps,
    prompts_about_words,
    random_clamp,
    random_model,
    random_sae,
    random_text,
    sparse_threshold,
)
from timing import print_table, time_in_turn

from groundlab.models.hardware import choose_device

N_CLOZE, N_RATED, N_CUES, N_SEEDS, N_NEW_TOKENS = 4260, 751, 293, 10, 24
# The paper's prompts: their tokens, and how many come before the word. Counted with SmolLM2, less its system turn.
RANKING_PROMPTS, STEERING_PROMPT = ((92, 17), (61, 7), (59, 7)), (86, 17)
_CHECKED_LAYERS = 7  # the sixth is the first with global attention


def agree(what, ours, theirs, tolerance):
    error = ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).max().item()
    assert error < tolerance, f"{what} differ from those of plain transformers by {error:.2g} of the norm"
    print(f"{what} agree to {error:.1g} of the norm")


def plain_residuals(model, prompts, size):
    read = partial(peers.read_with_hooks, model.hf, range(model.n_layers))
    return peers.record_in_batches(model, read, prompts, size)


def our_residuals(model, prompts):
    return list(model.record(prompts, range(model.n_layers)).values())


def check_encoding(model, shape, resid):
    sae = random_sae(model, 0, shape.n_features, threshold=2 * resid.std().item())
    before = resid.double() @ sae.module.W_enc.cpu().double() + sae.module.b_enc.cpu()
    margin = before / sae.module.threshold.cpu() - 1
    ours = torch.from_numpy(sae.encode_sparse(resid).activations.toarray())
    is_clear = margin.abs() > 1e-4  # at the threshold itself, rounding decides
    agree("Activations", ours * is_clear, before * (margin > 0) * is_clear, 1e-4)


def check_steering(model, prompts):
    clamp = random_clamp(model, prompts[0], model.n_layers // 2, 0)
    weights = random_sae(model, clamp.layer, 64).module

    def edit(resid):
        before = (resid @ weights.W_enc + weights.b_enc)[..., :1]
        return resid + (clamp.value - before * (before > weights.threshold[0])) * weights.W_dec[0]

    plain, logits = SimpleNamespace(layer=clamp.layer, edit=edit), []
    for tokens in model.tokenize(prompts):
        ids = torch.tensor([tokens], device=model.device)
        with peers.hooked(model.hf, plain, torch.ones_like(ids)):
            logits.append(model.hf(ids, logits_to_keep=1).logits[0, -1].cpu())
    with model.steer(clamp):
        agree("Steered logits", model.logits(prompts), torch.stack(logits), 1e-3)

    greedy, generate = peers.sampling(8, greedy=True), partial(peers.generate_with_hook, model.hf)
    theirs = peers.generate_in_batches(model, generate, 1, [None, plain], prompts, 1, greedy)
    assert theirs[: len(prompts)] != theirs[len(prompts) :], "The clamp changes no answer, so it tests nothing"
    ours = peers.generate_with_groundlab(model, [None, clamp], prompts, 1, greedy)
    assert ours == theirs, "Greedy answers differ from those of plain transformers"
    print(f"All {len(ours)} greedy answers are equal")


def check(shape, device):
    """In float32, where a fault cannot pass for rounding: the real widths, on a few layers."""
    model, rng = random_model(shape._replace(n_layers=_CHECKED_LAYERS), torch.float32, device), np.random.default_rng(0)
    prompts = [*prompts_about_words(shape, 4, *STEERING_PROMPT), *(random_text(shape, n, rng) for n in (1, 9))]
    prompts.append(random_text(shape, shape.window + 50, rng))
    theirs = plain_residuals(model, prompts, 1)
    agree("Residuals", torch.stack(our_residuals(model, prompts)), theirs, 1e-3)
    check_encoding(model, shape, theirs[-1])
    check_steering(model, prompts)


def compare(title, rivals, repeats, device):
    """Time the rivals, whose results are on the host. A peak counts the weights."""
    peaks = {}

    def with_peak(name):
        torch.cuda.reset_peak_memory_stats(device)
        result = rivals[name]()
        peaks[name] = torch.cuda.max_memory_allocated(device)
        return result

    watched = {name: partial(with_peak, name) for name in rivals} if device.type == "cuda" else rivals
    results, seconds = time_in_turn(watched, repeats)
    print(f"\n{title}")
    print_table(seconds)
    for name, peak in peaks.items():
        print(f"Peak GPU memory of {name}: {peak / 2**30:.1f} GB")
    return results.values()


def time_recording(model, shape, share, repeats):
    rng = np.random.default_rng(1)
    prompts = [random_text(shape, n, rng) for n in rng.integers(5, 18, round(N_CLOZE * share))]
    prompts += [text for own in RANKING_PROMPTS for text in prompts_about_words(shape, round(N_RATED * share), *own)]
    sample = prompts[:: max(1, len(prompts) // 1024)]
    size = peers.best_size(partial(plain_residuals, model, sample), (32, 128, 512), 2)

    # One SAE stands for all, with a threshold for each layer that gives a real SAE's sparsity.
    sae = random_sae(model, 0, shape.n_features)
    thresholds = [sparse_threshold(sae, resid) for resid in our_residuals(model, sample)]

    def job(record, encode):
        recorded, n_active = record(), 0
        for resid, threshold in zip(recorded, thresholds, strict=True):
            sae.module.threshold.fill_(threshold)
            n_active += encode(resid).nnz
        return recorded[-1].clone(), n_active

    rivals = {
        "groundlab": partial(job, partial(our_residuals, model, prompts), lambda own: sae.encode_sparse(own)[0]),
        "tuned plain hooks": partial(
            job, partial(plain_residuals, model, prompts, size), partial(peers.encode_plainly, sae)
        ),
    }
    n_tokens = sum(map(len, model.tokenize(prompts)))
    title = f"Recording and encoding {len(prompts):,} prompts, {n_tokens:,} tokens; the peer in batches of {size}"
    (ours, our_count), (theirs, their_count) = compare(title, rivals, repeats, model.device)
    agree("The last layer's residuals in bfloat16", ours, theirs, 0.1)  # rounding gives .03, and another word .3
    assert abs(our_count / their_count - 1) < 0.05, "The numbers of active features differ"


def time_steering(model, shape, share, repeats):
    prompts = prompts_about_words(shape, round(N_CUES * share), *STEERING_PROMPT)
    conditions = [None, *paper_clamps(model, prompts[0])]
    settings = peers.sampling(N_NEW_TOKENS, greedy=False)
    plain = partial(peers.generate_in_batches, model, partial(peers.generate_with_hook, model.hf))
    size = peers.best_generation_size(model, (240, 480, 960), conditions[1], prompts[:96], N_SEEDS, settings)
    peers.generate_with_groundlab(model, conditions, prompts[:8], N_SEEDS, settings)  # to warm it too
    job = (conditions, prompts, N_SEEDS, settings)
    rivals = {
        "groundlab": partial(peers.generate_with_groundlab, model, *job),
        "generate with a hook": partial(plain, size, *job),
    }
    title = f"Steering: 6 conditions x {len(prompts)} words x {N_SEEDS} seeds x {N_NEW_TOKENS} tokens"
    compare(f"{title}; the peer in batches of {size}", rivals, repeats, model.device)


@torch.no_grad()
def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs="+", choices=SHAPES, default=["4b", "12b"])
    parser.add_argument("--repeats", type=int, default=2)
    args, device = parser.parse_args(arguments), choose_device("auto")
    if device.type != "cuda" and args.size != ["tiny"]:
        parser.error("The real sizes need a GPU, and there is none. Use --size tiny.")
    for name in args.size:
        shape, share = SHAPES[name], 0.01 if name == "tiny" else 1
        print(f"\n## {name}, on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'the CPU'}\n")
        check(shape, device)
        model = random_model(shape, torch.bfloat16, device)
        time_recording(model, shape, share, args.repeats)
        if name != "12b":  # the paper steers 4B, and the peer would take minutes here
            time_steering(model, shape, share, args.repeats)
        del model


if __name__ == "__main__":
    main()
