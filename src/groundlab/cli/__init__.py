"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import gc
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from groundlab.cli import behavior, geometry, norms
from groundlab.cli.options import (
    ApiKeyEnv,
    BaseUrl,
    Device,
    Dtype,
    Language,
    Out,
    Overrides,
    Seed,
    group,
    print_findings,
    print_table,
)
from groundlab.cli.tables import reads_table
from groundlab.errors import GroundlabError, some_of
from groundlab.store.files import write_text

if TYPE_CHECKING:
    from groundlab.lab import Lab


app = group("Find the SAE features that track human word norms, and test whether they drive what a model says.")
sae = group("Train and check sparse autoencoders.")
cloze = group("Build and check cloze corpora.")
app.add_typer(behavior.app, name="behavior")
app.add_typer(norms.app, name="norms")
app.add_typer(sae, name="sae")
app.add_typer(cloze, name="cloze")


Preset = Annotated[str, typer.Argument(help="A preset, such as demo or gemma-3-4b, or a TOML file.")]
LabFolder = Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/CONFIG]")]


def _open_lab(config: str, out: Path | None, overrides: list[str] | None) -> "Lab":
    from groundlab.config import load_config, parse_override

    settings = load_config(config, dict(map(parse_override, overrides or [])))
    from groundlab.lab import Lab

    return Lab(settings, out or Path("runs", Path(config).stem))


@app.command()
def run(config: Preset, out: LabFolder = None, set_: Overrides = None) -> None:
    """Filter SAE features, rank them against norms, clamp the best, and write a report."""
    folder = _open_lab(config, out, set_).run().parent
    print_findings(folder)
    typer.echo(f"Explore it: {shlex.join([_own_command(), 'explore', str(folder)])}")


def _own_command() -> str:
    """As it was called, which may have been from an environment that is not active."""
    return (
        "groundlab"
        if shutil.which("groundlab") or Path(sys.argv[0]).name != "groundlab"
        else os.path.relpath(sys.argv[0])
    )


@app.command()
def explore(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Finished runs. Two can be compared.")],
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: the first free one from 7860]")] = None,
    host: Annotated[str, typer.Option(help="Any other needs a password in GROUNDLAB_PASSWORD.")] = "127.0.0.1",
) -> None:
    """Browse runs, and steer their models, in a web page."""
    from groundlab.explorer import launch

    gc.disable()  # the libraries make many lasting objects, and to sweep them would delay the first page and any click
    try:
        explorer = launch(runs, host=host, port=port)
        gc.freeze()
    finally:
        gc.enable()
    typer.echo(f"The explorer is at {explorer.local_url}. Ctrl+C stops it.")
    explorer.block_thread()


@app.command()
@reads_table
def rank(
    activations: Annotated[Path, typer.Option(help="A run, or a folder of prompt*.json files.")],
    norms: Annotated[str, typer.Option(help=geometry.NORMS)],
    out: Out,
    controls: Annotated[
        str | None, typer.Option(help="Columns of the norms, or length, frequency, concreteness.")
    ] = None,
    controls_file: Annotated[str | None, typer.Option(help="A table of further controls.")] = None,
    language: Annotated[str | None, typer.Option(help="Words keep their capitals unless this is en.")] = None,
    seed: Seed = 0,
) -> None:
    """Rank stored activations against norms. Needs no model."""
    from groundlab.lab import rank_stored

    names = None if controls is None else [name for name in controls.split(",") if name]
    rank_stored(activations, norms, out, controls=names, controls_file=controls_file, language=language, seed=seed)
    print_findings(out)


def _features(verb: str) -> Any:
    return typer.Option(metavar="FEATURE", help=f"{verb}; repeat it for more conditions.", show_default=False)


@app.command()
def steer(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by `groundlab run`.")],
    clamp: Annotated[list[str] | None, _features("Hold it at each dose")] = None,
    add: Annotated[list[str] | None, _features("Add each dose of it")] = None,
    scale: Annotated[list[str] | None, _features("Multiply it by each factor")] = None,
    ablate: Annotated[list[str] | None, _features("Hold it at zero or at its mean")] = None,
    project_out: Annotated[list[str] | None, _features("Remove its direction")] = None,
    dose: Annotated[str | None, typer.Option(help="Such as 2, or 0.5,1,auto.  [default: auto]")] = None,
    value: Annotated[str | None, typer.Option(help="In place of --dose, in the feature's own units.")] = None,
    factor: Annotated[str | None, typer.Option(help="For --scale, such as 0.5,2.  [default: 2]")] = None,
    to: Annotated[str | None, typer.Option(help="For --ablate: zero or mean.  [default: zero]")] = None,
    top: Annotated[str | None, typer.Option(help="For --ablate: a name's k best features, such as 1,5,20.")] = None,
    on: Annotated[str, typer.Option(help="prompt, generated or both; or several, with commas.")] = "both",
    together: Annotated[bool, typer.Option("--together", help="Apply all the features at once.")] = False,
    target: Annotated[str | None, typer.Option(help="The category to report, if not the feature's own.")] = None,
    controls: Annotated[bool, typer.Option(help="Random features and directions, the means, and asking.")] = True,
    out: Annotated[Path | None, typer.Option(help="For the results.  [default: a folder in RUN/steer]")] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="steering.KEY=VALUE", help="Change a setting.")
    ] = None,
) -> None:
    """Run more interventions on a finished run, which stays as it is.

    FEATURE is LAYER/INDEX such as 24/678, a dimension or component such as sensory, or a direction such as
    24/probe:gustatory or 24/difference_in_means:gustatory.
    """
    from groundlab.config import parse_override
    from groundlab.lab import Lab
    from groundlab.lab.requests import Request, run_request

    features = {"clamp": clamp, "add": add, "scale": scale, "ablate": ablate, "project_out": project_out}
    request = Request({kind: own for kind, own in features.items() if own}, dose, value, factor, to, top, on, together)
    overrides = dict(map(parse_override, set_ or []))
    print_findings(run_request(Lab.from_run(folder), request, overrides, target, controls, out))


app.command()(geometry.probe)
app.command()(geometry.rsa)


@sae.command()
def train(
    model: Annotated[str, typer.Option(help="A hub name or a folder.")],
    layers: Annotated[str, typer.Option(help="Such as 8, or 4,8 or 0-11.")],
    dataset: Annotated[str, typer.Option(help="A hub data set, or a text, JSON Lines, CSV or Parquet file.")],
    out: Annotated[Path, typer.Option(help="Each SAE goes to OUT/layer_N.")],
    column: Annotated[str, typer.Option(help="The column that holds the text.")] = "text",
    subset: Annotated[str | None, typer.Option(help="The data set's configuration, if it has several.")] = None,
    tokens: Annotated[int, typer.Option(min=1, help="How much of the text to use.")] = 500_000,
    width: Annotated[int, typer.Option(min=1, help="Features in each SAE.")] = 4096,
    k: Annotated[int, typer.Option(min=1, help="Features that fire on each token.")] = 32,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of 512 tokens.")] = 4000,
    dtype: Dtype = "auto",
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train a TopK SAE for each layer, and measure it on text that it has not seen."""
    from groundlab.config.settings import parse_layers
    from groundlab.lab.saes import train_on_dataset

    sizes = {"width": width, "k": k, "steps": steps, "seed": seed}
    source = {"dataset": dataset, "column": column, "subset": subset}
    print_table(train_on_dataset(model, parse_layers(layers), out, source, tokens, sizes, dtype=dtype, device=device))
    typer.echo(f"\nTo use them: --set 'sae.path={out}/layer_{{layer}}' --set layers={layers}")


@sae.command("check")
def check_saes(config: Preset, out: LabFolder = None, set_: Overrides = None) -> None:
    """Measure L0, explained variance, loss recovered and dead features, on the prompts of a run."""
    health = _open_lab(config, out, set_).health()
    print_table(health[["layer", "n_features", "l0", "explained_variance", "loss_recovered", "dead_share", "fits"]])


@cloze.command()
@reads_table
def select(
    norms: Annotated[str, typer.Option(help="A registered name, or a table of nouns with ratings.")],
    category: Annotated[list[str], typer.Option(help="A rule such as 'taste: gustatory >= 4, visual < 4'; repeat it.")],
    out: Annotated[Path, typer.Option(help="A new CSV file.")],
    size: Annotated[int, typer.Option(min=1, help="Nouns in each category.")] = 20,
    exclude: Annotated[list[str] | None, typer.Option(help="Norms or lists whose words are to be left out.")] = None,
    language: Language = "en",
) -> None:
    """Pick each category's nouns from norms."""
    from groundlab.features.authoring import select_nouns
    from groundlab.norms import load_norms, load_words
    from groundlab.store.run import table_to_csv

    if out.exists():
        raise GroundlabError(f"{out} exists, and may hold your edits. Choose another --out.")
    left_out = [word for source in exclude or [] for word in load_words(source, language)]
    nouns = select_nouns(load_norms(norms, language), category, size, left_out)
    write_text(out, table_to_csv(nouns))
    for name, own in nouns.groupby("category", sort=False):
        typer.echo(f"{name}: {', '.join(own['noun'])}")
    typer.echo(f"\nRead {out} and strike any misfits, then run `groundlab cloze write --nouns {out}`.")


@cloze.command()
def write(
    nouns: Annotated[Path, typer.Option(help="A table with noun, category and, if you like, theme.")],
    model: Annotated[str, typer.Option(help="A hub name, a folder, or the name at --base-url.")],
    out: Annotated[Path, typer.Option(help="A .jsonl file. An unfinished one is continued.")],
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    sentences: Annotated[int, typer.Option(min=1, max=100, help="For each noun.")] = 10,
    attempts: Annotated[int, typer.Option(min=1, help="How often to ask about each noun.")] = 5,
    prompt: Annotated[Path | None, typer.Option(help="Your own request, with {noun}, {theme} and {n}.")] = None,
    language: Language = "en",
) -> None:
    """Have a model write sentences for nouns, and keep the valid ones."""
    from groundlab.config.settings import ChatConfig, validated
    from groundlab.lab.corpus import write_corpus

    writer = validated(ChatConfig, {"model": model, "base_url": base_url, "api_key_env": api_key_env}, "the options")
    counts = write_corpus(nouns, out, writer, sentences, language, prompt, attempts)
    if short := [f"{noun} ({count})" for noun, count in counts.items() if count < sentences]:
        raise GroundlabError(
            f"These nouns have fewer than {sentences} valid sentences: {some_of(short)}. "
            f"The valid ones are in {out}; run again, with more --attempts or a stronger model, to add to them."
        )
    typer.echo(f"{out} has {sum(counts.values()):,} model-written sentences for {len(counts)} nouns.")


@cloze.command()
def check(
    corpus: Annotated[str, typer.Argument(help="A .jsonl file or a folder of them; or groundlab's own.")] = "default",
    model: Annotated[str | None, typer.Option(help="Also measure how well this model guesses the nouns.")] = None,
    dtype: Dtype = "auto",
    device: Device = "auto",
) -> None:
    """Validate a corpus, and report how well a model guesses its nouns."""
    from groundlab.features.corpus import check_corpus

    rows, problems = check_corpus(corpus)
    if problems:
        raise GroundlabError("\n".join(problems[:50] + [f"... and {len(problems) - 50} more."] * (len(problems) > 50)))
    table = rows.groupby("category", as_index=False).agg(nouns=("noun", "nunique"), sentences=("noun", "size"))
    if model:
        from groundlab.features.guessing import score_guesses
        from groundlab.models.loading import load_model

        table = table.merge(score_guesses(load_model(model, dtype=dtype, device=device), rows))
    print_table(table)
    hint = "" if model else " Add --model NAME to see how well a model guesses them."
    typer.echo(f"\nThe corpus is valid: {len(rows):,} sentences for {rows['noun'].nunique()} nouns.{hint}")


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app()
    except (GroundlabError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
