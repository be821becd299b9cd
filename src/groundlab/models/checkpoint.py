"""Find a model's files, in a folder or on the hub, without loading torch."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open

from groundlab.errors import GroundlabError, some_of
from groundlab.paths import read_text
from groundlab.store.keys import files_revision

# Types whose attention is plain softmax attention and whose logits are the head's output, as the packed pass assumes.
MODEL_TYPES = ("gemma3", "gemma3_text", "gemma", "llama", "mistral", "qwen2", "qwen3", "gpt2")
ENCODER_TYPES = ("bert", "roberta", "xlm-roberta", "distilbert", "camembert", "electra", "mpnet")  # for word vectors
EMBEDDINGS = -1  # the layer that block 0 reads
MODEL_FILES = ["*.json", "*.safetensors", "*.model", "*.txt", "*.jinja"]
_NO_SUCH_FILE = "{repo} has no file {wanted}. Check the name, and any layer or id in it."


@dataclass(frozen=True)
class Checkpoint:
    """What can be known of a model before its weights are fetched."""

    name: str
    revision: str
    n_layers: int
    d_model: int
    is_encoder: bool = False


def check_model_type(name: str, model_type: object, types: Sequence[str] = MODEL_TYPES) -> None:
    if model_type not in types:
        raise GroundlabError(
            f"{name} is a {model_type!r} model, whose layout groundlab does not know. "
            f"Use one of these types: {', '.join(types)}."
        )


def check_layer(layer: int, n_layers: int, name: str) -> None:
    if not 0 <= layer < n_layers:
        raise GroundlabError(f"{name} has no layer {layer}. Choose among its layers 0 to {n_layers - 1}.")


def inspect_checkpoint(name: str, types: Sequence[str] = MODEL_TYPES) -> Checkpoint:
    is_local = Path(name).is_dir()
    path = Path(name, "config.json") if is_local else hub_file(name, "config.json")
    config = read_json(path)
    check_model_type(name, config.get("model_type"), types)
    text = config.get("text_config", config)
    revision = files_revision(Path(name), MODEL_FILES) if is_local else path.parent.name
    n_layers = text.get("num_hidden_layers") or text.get("n_layer") or text.get("n_layers")
    d_model = text.get("hidden_size") or text.get("n_embd") or text.get("dim")
    if not (n_layers and d_model):
        raise GroundlabError(f"{path} gives no number of layers or no width. Save the model again with transformers.")
    return Checkpoint(name, revision, n_layers, d_model, config["model_type"] in ENCODER_TYPES)


def model_folder(name: str, revision: str | None = None) -> Path:
    """A folder that holds all the files of the model, downloaded if need be."""
    folder = Path(name)
    if not folder.is_dir():
        folder = hub_file(name, "config.json", revision).parent
        with suppress(GroundlabError):  # optional, but without it sampling would change in silence
            hub_file(name, "generation_config.json", folder.name)
        if _missing_files(folder):
            from huggingface_hub import snapshot_download

            with _hub_errors(name, some_of(_missing_files(folder))):
                snapshot_download(name, revision=folder.name, allow_patterns=MODEL_FILES, ignore_patterns="*/*")
    if missing := _missing_files(folder):
        raise GroundlabError(f"{name} lacks {some_of(missing)}. Download or copy the model again, as safetensors.")
    return folder


def count_parameters(name: str) -> int:
    """From the headers of the weight files, less any vision tower."""
    total = 0
    for path in model_folder(name).glob("model*.safetensors"):
        with safe_open(path, framework="np") as file:
            total += sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys() if "vision" not in key)  # noqa: SIM118
    return total


def _missing_files(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    weights = sorted(set(read_json(index)["weight_map"].values())) if index.exists() else ["model.safetensors"]
    has_old_vocabulary = any((folder / name).exists() for name in ("tokenizer.model", "vocab.json", "vocab.txt"))
    needed = ["config.json", *weights, "tokenizer_config.json", *([] if has_old_vocabulary else ["tokenizer.json"])]
    if (folder / "config.json").exists() and read_json(folder / "config.json").get("model_type") == "gemma3":
        needed.append("generation_config.json")  # the only place where its text model learns that a turn can end
    return [name for name in needed if not (folder / name).exists()]


def hub_file(repo: str, filename: str, revision: str | None = None) -> Path:
    """A file of a hub repository. A cached copy is used with no request, so results do not shift with the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _hub_errors(repo, filename):
        cached = try_to_load_from_cache(repo, filename, revision=revision)
        if cached is not None and not isinstance(cached, str):  # the cache knows that there is no such file
            raise GroundlabError(_NO_SUCH_FILE.format(repo=repo, wanted=filename))
        return Path(cached or hf_hub_download(repo, filename, revision=revision))


@contextmanager
def _hub_errors(repo: str, wanted: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise GroundlabError(
            f"{repo} is gated. Accept its licence on its Hugging Face page, then run `hf auth login` or set HF_TOKEN."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise GroundlabError(
            f"{repo} is neither a folder nor a hub repository that you can see. "
            "Check the name, and run `hf auth login` if it is private."
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise GroundlabError(_NO_SUCH_FILE.format(repo=repo, wanted=wanted)) from None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.OfflineModeIsEnabled):
        raise GroundlabError(
            f"{wanted} of {repo} is not cached, and the hub is out of reach or refuses it. "
            "Check the network, HF_HUB_OFFLINE and your token's access, or give a local folder."
        ) from None


def read_json(path: Path) -> dict:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise GroundlabError(f"{path} is not valid JSON ({error}). Download or copy it again.") from None
