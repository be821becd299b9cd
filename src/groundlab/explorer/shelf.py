"""The runs that the explorer was given, any norms uploaded against them, and the one model that is loaded."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from groundlab.errors import GroundlabError
from groundlab.explorer.page import Address, Page
from groundlab.results import Results
from groundlab.results.answers import answer_index

if TYPE_CHECKING:
    from groundlab.lab import Lab
    from groundlab.tasks.coder import Coder

_MAX_UPLOADS, _MAX_RECENT = 6, 8


class Shelf:
    """A page names a run by its id, never by a path, so nothing else on the disk can be asked for."""

    def __init__(self, folders: Sequence[str | Path], coder: "Coder | None" = None) -> None:
        paths = list(dict.fromkeys(Path(folder).resolve() for folder in folders))
        if not paths:
            raise GroundlabError("No run was given. Name at least one folder.")
        names = [path.name for path in paths]
        ids = [name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]
        self.folders, self._coder = dict(zip(ids, paths, strict=True)), coder
        self._open = {name: (_changed(path), Results(path)) for name, path in self.folders.items()}
        self._uploads: dict[str, tuple[str, Results]] = {}
        self._lab: tuple[Results, Lab] | None = None
        self.recent: dict[str, Page] = {}  # whose figures are about to be asked for
        self._has_shown = threading.Event()
        self.model_lock = threading.RLock()

    def origin(self, name: str | None) -> str:
        """The id of a run, or of the run that some norms were uploaded against. With none, the first."""
        if not name:
            return next(iter(self.folders))
        if name not in self.folders and name not in self._uploads:
            raise GroundlabError(f"No run called {name[:40]!r} is open. If it was an upload, make that again.")
        return name if name in self.folders else self._uploads[name][0]

    def results(self, name: str | None) -> Results:
        if upload := self._uploads.get(name or ""):
            return upload[1]
        name = self.origin(name)
        if self._open[name][0] != (changed := _changed(self.folders[name])):  # it has been run again meanwhile
            self._open[name] = (changed, Results(self.folders[name]))
            self._uploads = {key: own for key, own in self._uploads.items() if own[0] != name}
        return self._open[name][1]

    def add_upload(self, name: str | None, norms: str) -> str:
        """Returns an id that only the uploader knows."""
        origin, key = self.origin(name), f"upload-{secrets.token_hex(8)}"
        results = self.results(origin).with_norms(norms)
        self._uploads = dict([*self._uploads.items(), (key, (origin, results))][-_MAX_UPLOADS:])
        return key

    def remember(self, address: Address, page: Page) -> Page:
        others = [item for item in self.recent.items() if item[0] != address.changed()]
        self.recent = dict([*others, (address.changed(), page)][-_MAX_RECENT:])
        self._has_shown.set()
        return page

    @contextmanager
    def lab(self, name: str | None) -> Iterator["Lab"]:
        """Hold a run's lab. Another run's takes its place, since two models may not fit together."""
        from groundlab.lab import Lab

        results = self.results(self.origin(name))
        if reason := why_no_model(results):
            raise GroundlabError(reason)
        with self.model_lock:
            if self._lab is None or self._lab[0] is not results:
                self._lab = (results, Lab.from_run(results.run.folder, coder=self._coder))
            yield self._lab[1]

    def warm_up(self) -> None:
        """Read what the first page will need, and once that is out, the next. A damaged run is reported on its page."""
        with suppress(Exception):
            _ = self.results(None).best_by_layer
        self._has_shown.wait()
        for results in map(self.results, self.folders):
            with suppress(Exception):
                for run in (results.run, *results.tasks().values()):
                    answer_index(run)
                results.similar(*results.winners[["layer", "feature"]].to_numpy()[0])


def why_no_model(results: Results) -> str | None:
    if results.run.manifest["command"] == "run":
        return None
    return (
        f"This run was made by `groundlab {results.run.manifest['command']}`, and has no model or SAEs of its own. "
        "Sentences, tokens, your own text and steering need one made by `groundlab run`."
    )


def _changed(folder: Path) -> int:
    return (folder / "manifest.json").stat().st_mtime_ns if (folder / "manifest.json").exists() else 0
