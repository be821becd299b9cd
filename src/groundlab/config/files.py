"""Read settings from a preset or a TOML file, and apply overrides."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from groundlab.config.settings import Config, Prompt, validated
from groundlab.errors import GroundlabError, some_of
from groundlab.paths import bundled, read_text

# Settings that may name a file. A relative path in a TOML file starts from that file's folder.
_TABLE_KEYS = {"norms", "words", "tuning_words", "profiles", "controls_file", "tasks"}
_PATH_KEYS = {"model", "corpus", "path", "user_file", "encoder", "dataset", *_TABLE_KEYS}


def preset_names(shelf: Path | None = None) -> list[str]:
    return sorted(path.stem for path in (shelf or bundled("sae_configs")).glob("*.toml"))


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a preset or a TOML file. `overrides` maps dotted keys to values, as in {"steering.runs": 2}."""
    return validated(Config, read_settings(source, overrides, bundled("sae_configs")), f"the settings of {source}")


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    return validated(Config, _overridden(config.model_dump(), overrides), "these settings")


def read_settings(source: str | Path, overrides: Mapping[str, Any] | None, shelf: Path) -> dict[str, Any]:
    """From a file, or from one of the presets in the folder `shelf`."""
    return _overridden(_read_settings(str(source), Path(), (), shelf), overrides or {})


def _overridden(settings: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for dotted, value in overrides.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        settings = _merge(settings, _anchor_paths(value, Path()))
    return settings


def parse_override(assignment: str) -> tuple[str, Any]:
    """Read KEY=VALUE, where the value is TOML if it can be and text otherwise."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise GroundlabError(f"--set {assignment} has no value. Write KEY=VALUE, as in --set norms=troche.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), text.strip()


def _read_settings(source: str, folder: Path, visited: tuple[Path, ...], shelf: Path) -> dict[str, Any]:
    presets = preset_names(shelf)
    path = shelf / f"{source}.toml" if source in presets else folder / source
    if not path.is_file():
        raise GroundlabError(f"{source} is neither a TOML file nor a preset. The presets: {some_of(presets)}.")
    if path.resolve() in visited:
        raise GroundlabError(f"{path} extends itself. Remove one `extends`.")
    try:
        settings = _anchor_paths(tomllib.loads(read_text(path, max_mb=1)), path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GroundlabError(f"{path} is not valid TOML: {error}.") from None
    if base := settings.pop("extends", None):
        return _merge(_read_settings(str(base), path.parent, (*visited, path.resolve()), shelf), settings)
    return settings


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, but a prompt is replaced whole, and naming one source of SAEs drops the others."""
    if changes.keys() & Prompt.model_fields:
        return changes
    sources = [{"path"}, {"train"}, {"release", "id"}]
    dropped = {key for source in sources if source & changes.keys() for key in set().union(*sources) - source}
    merged = {key: value for key, value in base.items() if key not in dropped}
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged


def _anchor_paths(value: Any, folder: Path, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _anchor_paths(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor_paths(item, folder, key * (key == "tasks")) for item in value]
    if key not in _PATH_KEYS or not isinstance(value, str | Path):
        return value
    name, *options = str(value).split("::") if key in _TABLE_KEYS else [str(value)]
    path = folder / Path(name).expanduser()
    # A registered name such as `demo` must not turn into a run folder that happens to be called so.
    is_path = path.is_file() if key in _TABLE_KEYS else key == "path" or (path.exists() and value != "")
    return "::".join([str(path.resolve()), *options]) if is_path else str(value)
