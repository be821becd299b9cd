"""What every study does with its run folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from groundlab.config.reading import split_source
from groundlab.config.studies import StudySettings
from groundlab.norms.reader import WordTable
from groundlab.norms.registered import NORMS
from groundlab.norms.registry import describe_source, load_table
from groundlab.notices import collecting
from groundlab.store.run import Run


class Study:
    def __init__(self, command: str, out: str | Path, settings: StudySettings, notices: list[str]) -> None:
        self.command, self.run, self.settings, self.notices = command, Run(out), settings, notices
        self.run.check_command(command)
        known = NORMS.get(split_source(getattr(settings, "norms", None) or "")[0])
        self.language = settings.language or (known.language if known else "en")
        self.facts: dict[str, Any] = {"data": {}}

    def load(self, role: str, source: str) -> WordTable:
        """Read a word table, and credit it in the manifest."""
        table = load_table(source, self.language)
        self.credit(role, source, table.numbers)
        return table

    def credit(self, role: str, source: str, table: pd.DataFrame) -> None:
        self.facts["data"][role] = describe_source(source, table)

    def publish(self, tables: Mapping[str, pd.DataFrame | None], **drawn: Any) -> None:
        """Replace any earlier results, now that there are new ones. `drawn` is for the figures alone."""
        from groundlab.report.study_page import write_study_report

        about = {"settings": self.settings.model_dump(), "language": self.language, "notices": self.notices}
        self.run.describe(self.command, about | self.facts)
        for name, table in tables.items():
            if table is not None:
                self.run.write_table(f"{name}.csv", table)
        write_study_report(self.run, **drawn)


@contextmanager
def studying(command: str, out: str | Path, settings: StudySettings) -> Iterator[Study]:
    with collecting() as notices:
        yield Study(command, out, settings, notices)
