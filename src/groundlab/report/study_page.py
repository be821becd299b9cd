"""The page of a probe, an RSA or a study of norms."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from groundlab.report import geometry_sections, norm_sections
from groundlab.report.page import write_page
from groundlab.store.run import Run

_PAGES: dict[str, tuple[str, Callable]] = {
    "probe": ("How much of people's ratings do the vectors hold?", geometry_sections.probe_sections),
    "rsa": ("Is the vectors' space like people's?", geometry_sections.rsa_sections),
    "norms describe": ("What do these norms hold?", norm_sections.describe_sections),
    "norms compare": ("Do two sets of norms agree?", norm_sections.compare_sections),
    "norms reliability": ("How well do the raters agree?", norm_sections.reliability_sections),
    "norms lexical": ("Do the ratings predict lexical decisions?", norm_sections.lexical_sections),
    "norms select": ("A set of stimuli", norm_sections.select_sections),
}
_MAX_ROWS = 200


def write_study_report(run: Run, **drawn: Any) -> Path:
    question, sections = _PAGES[run.manifest["command"]]
    sources = [run.manifest["vectors"]] if "vectors" in run.manifest else []
    names = [source["name"] for source in (*sources, *run.manifest["data"].values())]
    return write_page(
        run, "study.html.jinja", question=question, names=names, sections=sections(run, **drawn), max_rows=_MAX_ROWS
    )
