"""Where groundlab's own files are, and the one way in which users' text files are read."""

import os
from pathlib import Path

import platformdirs

from groundlab.errors import GroundlabError

MAX_FILE_MB = 200


def bundled(folder: str) -> Path:
    """`sae_configs` or `cloze_data`: inside the package in a wheel, at the top level in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parents[1] / folder


def cache_folder() -> Path:
    """The user's cache, for downloaded data and for SAEs that were trained or converted."""
    return Path(os.environ.get("GROUNDLAB_CACHE") or platformdirs.user_cache_dir("groundlab"))


def check_file(path: Path, max_mb: int = MAX_FILE_MB) -> None:
    if not path.is_file():
        raise GroundlabError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > max_mb * 2**20:
        raise GroundlabError(f"{path} is over the limit of {max_mb} MB for such a file. Is it the right one?")


def read_text(path: Path, max_mb: int = MAX_FILE_MB) -> str:
    check_file(path, max_mb)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise GroundlabError(f"{path} is not UTF-8 text (byte {error.start}). Save it again as UTF-8.") from None
