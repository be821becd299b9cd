"""Third-party files, which groundlab does not ship: under GROUNDLAB_DATA if that is set, else downloaded once."""

import os
import tomllib
import zipfile
from pathlib import Path

from groundlab.errors import GroundlabError
from groundlab.norms.registered import Registered
from groundlab.notices import tell
from groundlab.paths import cache_folder
from groundlab.store.files import atomically
from groundlab.store.keys import file_sha256

_RELEASE_URL = "https://raw.githubusercontent.com/odychlapanis/grounding-gap/b2f7805e50593bcd4df8c83b11cc4fcdb7048ffa/"
_KELLY_URL = "https://osf.io/download/zuj8x/"
FILES: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("release_files.toml").read_text("utf-8"))


def data_file(name: str) -> Path:
    in_release, sha256 = FILES[name]
    url = _RELEASE_URL + in_release
    path = _fetched(name, url, Path("grounding-gap", in_release), sha256)
    if file_sha256(path) != sha256:
        raise GroundlabError(f"{path} is not the published {name!r} file. Replace it with {url}.")
    return path


def kelly_file() -> Path:
    """It has no licence, so it comes from its authors' own page, where it is not pinned. Its reader checks it."""
    return _fetched("kelly", _KELLY_URL, Path("kelly", "coded_features.csv"), None)


def published_file(name: str, entry: Registered) -> Path:
    """The first of its files that is at hand, or else a download. Its reader checks its columns."""
    if path := file_at_hand(entry):
        if path.name == entry.extract:
            tell(
                f"{name} is read from the extract {path.name}. "
                f"For all of it, save {entry.url} beside that as {entry.files[0]}."
            )
        return path
    place = Path("norms", entry.files[0])
    if entry.url is None:
        raise GroundlabError(
            f"{name!r} has no address to download. Get it at {entry.page}, as {data_folder() / place}."
        )
    return _fetched(name, entry.url, place, entry.sha256, entry.member)


def file_at_hand(entry: Registered) -> Path | None:
    paths = (data_folder() / "norms" / name for name in (*entry.files, entry.extract) if name)
    return next((path for path in paths if path.is_file()), None)


def data_folder() -> Path:
    return Path(os.environ.get("GROUNDLAB_DATA") or cache_folder() / "data")


def _fetched(name: str, url: str, place: Path, sha256: str | None, member: str | None = None) -> Path:
    path = data_folder() / place
    if not path.exists():
        import pooch

        pooch.get_logger().setLevel("WARNING")
        try:
            with atomically(path) as partial:
                pooch.retrieve(url, sha256 and f"sha256:{sha256}", fname=partial.name, path=partial.parent)
                if member:
                    with zipfile.ZipFile(partial) as archive:
                        content = archive.read(member)
                    partial.write_bytes(content)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile):
            what = f"{member} from {url}" if member else url
            raise GroundlabError(f"Could not download {name!r}. Save {what} as {path}.") from None
    return path
