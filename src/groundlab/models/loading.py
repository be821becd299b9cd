"""Load a model and its tokenizer, with a dtype and devices that are safe and fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from groundlab.errors import GroundlabError, some_of
from groundlab.models.checkpoint import check_model_type, inspect_checkpoint, model_folder
from groundlab.models.hardware import choose_device, choose_dtype
from groundlab.models.model import Model

# Multimodal Gemma 3 checkpoints nest the text model, in either of two ways. Unmapped, it would load as random weights.
_GEMMA_TEXT_KEYS = {r"^language_model\.model\.": "model.", r"^model\.language_model\.": "model."}
_SHARE_OF_CARD_FOR_WEIGHTS = 0.75


def load_model(source: Any, *, dtype: str = "auto", device: str = "auto", tokenizer: Any = None) -> Model:
    """Load a hub name or a folder, or wrap a transformers model that is loaded already (and stays as it is).

    `dtype` is "auto", "bfloat16" or "float32". `device` is "auto" or a torch device such as "cpu" or "cuda:1".
    """
    if isinstance(source, torch.nn.Module):
        return _wrap(source, dtype, tokenizer)
    name = str(source)
    chosen = choose_dtype(dtype, device)
    folder = model_folder(name, inspect_checkpoint(name).revision)
    config = transformers.AutoConfig.from_pretrained(folder)
    is_gemma = config.model_type.startswith("gemma3")
    loader = transformers.Gemma3ForCausalLM if is_gemma else transformers.AutoModelForCausalLM
    with quiet_loading(name):
        hf, report = loader.from_pretrained(
            folder,
            dtype=getattr(torch, chosen),
            device_map=_device_map(device, folder, chosen),
            key_mapping=_GEMMA_TEXT_KEYS if is_gemma else None,
            ignore_mismatched_sizes=True,  # reported below, in one line
            output_loading_info=True,
        )
    _check_weights(name, report)
    return Model(hf, tokenizer or transformers.AutoTokenizer.from_pretrained(folder), name)


def load_encoder(name: str, dtype: str, device: str) -> Any:
    """A BERT-type model, with no head."""
    options = {"dtype": getattr(torch, dtype), "ignore_mismatched_sizes": True, "output_loading_info": True}
    with quiet_loading(name):
        hf, report = transformers.AutoModel.from_pretrained(model_folder(name), **options)
    _check_weights(name, report)
    return hf.to(choose_device(device)).eval()


def _check_weights(name: str, report: dict) -> None:
    keys = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if absent := sorted(key for key in keys if not key.startswith("pooler.")):  # nothing reads an encoder's pooler
        raise GroundlabError(
            f"These weights of {name} are missing or misshapen: {some_of(absent, 3)}. Download or save it again."
        )


def _wrap(hf: Any, dtype: str, tokenizer: Any) -> Model:
    name = hf.name_or_path or type(hf).__name__
    check_model_type(name, hf.config.model_type)
    actual = choose_dtype(str(hf.dtype).removeprefix("torch."), "cpu")
    if dtype not in ("auto", actual):
        raise GroundlabError(f"This model is in {actual}, and casting would round its buffers. Load it as {dtype}.")
    if tokenizer is None and not hf.name_or_path:
        raise GroundlabError("This model does not say where its tokenizer is. Pass `tokenizer=`.")
    return Model(hf, tokenizer or transformers.AutoTokenizer.from_pretrained(hf.name_or_path), name)


def _device_map(device: str, folder: Path, dtype: str) -> str | dict[str, torch.device]:
    """One card where the weights leave room to work, since a split model uses one card at a time."""
    target = choose_device(device)
    if device == "auto" and target.type == "cuda":
        stored = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        needed = stored * (2 if dtype == "float32" else 1)
        if needed > _SHARE_OF_CARD_FOR_WEIGHTS * torch.cuda.mem_get_info(target)[0]:
            return "auto"
    return {"": target}


@contextmanager
def quiet_loading(name: str) -> Iterator[None]:
    """Silence transformers' bar and its report of unused weights, and name a damaged file."""
    logging = transformers.utils.logging
    verbosity, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except SafetensorError as error:
        raise GroundlabError(f"A weight file of {name} is damaged ({error}). Download or copy it again.") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
