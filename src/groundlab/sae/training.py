"""Train TopK SAEs with SAELens, for a model that has none."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from groundlab.errors import GroundlabError, in_one_line, some_of
from groundlab.models.model import Model
from groundlab.progress import progress_bar
from groundlab.store.files import atomically

BATCH_SIZE = 512
_CONTEXT_TOKENS = 128
_FILE_FORMATS = {".json": "json", ".jsonl": "json", ".csv": "csv", ".parquet": "parquet"}


def stream_texts(dataset: str, column: str = "text", subset: str | None = None) -> Iterator[str]:
    """The texts of a data set on the hub, of a folder, or of a file."""
    from datasets import config, load_dataset

    config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or even reading a local file is reported over the network
    path = Path(dataset)
    try:
        if path.is_file():
            rows = load_dataset(_FILE_FORMATS.get(path.suffix.lower(), "text"), data_files=dataset, streaming=True)
        else:
            rows = load_dataset(dataset, subset, streaming=True)
        for row in rows.get("train", next(iter(rows.values()))):
            if column not in row:
                raise KeyError(f"it has no column {column!r}, only {some_of(row)}")
            if isinstance(row[column], str) and row[column].strip():
                yield row[column].removeprefix("\ufeff")
    except (OSError, ValueError, KeyError) as error:
        reason = in_one_line(error)
        raise GroundlabError(f"Could not read {dataset}: {reason}. Check its name, subset and column.") from None


def cut_into_contexts(model: Model, texts: Iterable[str], n_tokens: int) -> list[list[int]]:
    """About `n_tokens` tokens of the texts, in pieces that each start as a prompt would."""
    start = [model.tokenizer.bos_token_id] if model.adds_bos else []
    size = min(_CONTEXT_TOKENS, model.backbone.config.max_position_embeddings) - len(start)
    contexts, remaining = [], iter(texts)
    while n_tokens > 0 and (batch := list(islice(remaining, 64))):
        for ids in model.tokenizer(batch, add_special_tokens=False, verbose=False).input_ids:
            ids = ids[: max(0, n_tokens)]
            contexts += [start + ids[offset : offset + size] for offset in range(0, len(ids), size)]
            n_tokens -= len(ids)
    return contexts


def train_saes(
    model: Model,
    contexts: Sequence[list[int]],
    folders: Mapping[int, Path],
    *,
    width: int,
    k: int,
    steps: int,
    seed: int,
) -> None:
    """Train one SAE for each layer of `folders`. The model runs once, and its residuals wait on disk."""
    if k > width:
        raise GroundlabError(f"k ({k}) cannot exceed the SAE's width ({width}). Lower it.")
    layers = list(folders)
    scratch_parent = folders[layers[0]].parent
    scratch_parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=scratch_parent)) for _ in layers]

        def spool(resid: Tensor) -> None:
            for file, rows in zip(spools, resid, strict=True):
                file.write(rows.numpy().data)

        model.record_tokens(contexts, layers, spool, progress="Recording text for the SAEs")
        if (n_tokens := spools[0].tell() // (4 * model.d_model)) < BATCH_SIZE:
            raise GroundlabError(
                f"The text has {n_tokens} usable tokens. Give at least {BATCH_SIZE}, better a million."
            )
        with progress_bar("Training SAEs", len(layers) * steps) as advance:
            for layer, file in zip(layers, spools, strict=True):
                file.flush()
                resid = np.memmap(file, dtype=np.float32, mode="r").reshape(-1, model.d_model)
                batches = _batches(resid, seed, model.device, advance)
                with torch.random.fork_rng(devices=[]), atomically(folders[layer]) as partial:
                    torch.manual_seed(seed)
                    _fit(model, layer, batches, width, k, steps).save_inference_model(partial)


def _batches(resid: np.ndarray, seed: int, device: torch.device, advance: Callable[[float], None]) -> Iterator[Tensor]:
    rng = np.random.default_rng(seed)
    while True:
        order = rng.permutation(len(resid))
        for start in range(0, len(order) - BATCH_SIZE + 1, BATCH_SIZE):
            advance(1)
            yield torch.from_numpy(np.asarray(resid[order[start : start + BATCH_SIZE]])).to(device)


def _fit(model: Model, layer: int, batches: Iterator[Tensor], width: int, k: int, steps: int) -> Any:
    from sae_lens import SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig
    from sae_lens.saes.sae import SAEMetadata

    metadata = SAEMetadata(model_name=model.name, hook_name=f"blocks.{layer}.hook_resid_post")
    sae = TopKTrainingSAE(
        TopKTrainingSAEConfig(
            d_in=model.d_model,
            d_sae=width,
            k=k,
            normalize_activations="expected_average_only_in",
            device=str(model.device),
            metadata=metadata,
        )
    )
    # A residual stream has a large mean, which the bias would take most of a short run to find.
    sample = torch.cat(list(islice(batches, 4)))
    sae.b_dec.data = sample.mean(0) * model.d_model**0.5 / sample.norm(dim=-1).mean()
    settings = SAETrainerConfig(
        total_training_samples=steps * BATCH_SIZE,
        train_batch_size_samples=BATCH_SIZE,
        lr=2e-3 * (1024 / width) ** 0.5,
        lr_end=1e-5,
        lr_decay_steps=steps // 5,
        dead_feature_window=max(100, steps // 10),
        n_batches_for_norm_estimate=4,
        device=str(model.device),
        autocast=model.dtype == torch.bfloat16,
    )
    with torch.enable_grad(), contextlib.redirect_stderr(io.StringIO()):  # SAELens draws bars of its own
        return SAETrainer(settings, sae, batches).fit()
