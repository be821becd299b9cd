"""Where groundlab's own files are, and the one way in which users' text files are read."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import platformdirs

from groundlab.errors import GroundlabError, reading_option

MAX_FILE_MB = 200
OPENERS: dict[str, Callable] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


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
    check_size(path, path.stat().st_size, max_mb)


def check_size(path: Path, n_bytes: int, max_mb: int) -> None:
    if n_bytes > max_mb * 2**20:
        raise GroundlabError(f"{path} is over the limit of {max_mb} MB for such a file. Is it the right one?")


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Text that may be compressed, in UTF-8 unless the kind of file has an `encoding` to give."""
    codec = "utf-8-sig" if encoding in (None, "utf-8") else encoding
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=codec) as file:
            yield file
    except UnicodeError:
        option = reading_option("encoding", "cp1252")
        remedy = f", or name its encoding, as in {option}. Excel's Unicode text is utf-16" if encoding else ""
        raise GroundlabError(f"{path} is not {(encoding or 'utf-8').upper()} text. Save it as UTF-8{remedy}.") from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise GroundlabError(f"{path} is damaged ({error}). Download or copy it again.") from None


def read_text(path: Path, max_mb: int = MAX_FILE_MB, encoding: str | None = None) -> str:
    check_file(path, max_mb)
    with open_text(path, encoding) as file:
        text = file.read(max_mb * 2**20 + 1)
    check_size(path, len(text), max_mb)
    return text
