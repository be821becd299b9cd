"""What the commands share: options, and the printing of results."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[Path, typer.Option(help="The run folder: new, empty, or an earlier run to bring up to date.")]
Dtype = Annotated[str, typer.Option(help="auto, bfloat16 or float32.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda:1 and so on.")]
Seed = Annotated[int, typer.Option(min=0)]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
Language = Annotated[str, typer.Option(help="The words' language, as a code. Only English loses its capitals.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint.")]
ApiKeyEnv = Annotated[str | None, typer.Option(help="The environment variable with that endpoint's key.")]


def group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def print_table(table: "pd.DataFrame") -> None:
    typer.echo(table.to_string(index=False, float_format=lambda number: f"{number:.3g}"))


def print_findings(folder: Path) -> None:
    from groundlab.report.findings import findings
    from groundlab.store.run import Run

    for finding in findings(Run(folder)):
        typer.echo(f"\n{finding.headline} {finding.detail}")
    typer.echo(f"\nReport: {folder / 'report.html'}")


def text(description: str, *names: str) -> Any:
    return typer.Option(*names, help=description, show_default=False)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments, less those left to their defaults, which the settings know."""
    return {name: value for name, value in options.items() if value is not None}
