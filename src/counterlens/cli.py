"""The command line. Each command imports what it needs itself, so that `--help` is instant."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro
from pydantic import ValidationError
from tyro.conf import FlagCreatePairsOff, Positional

import counterlens as cl
from counterlens import progress, terminal
from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.folders import as_path, check_writable, saving, write_file
from counterlens.options import Computed, InterveneOptions, ProbeOptions, TrainOptions, explain

if TYPE_CHECKING:
    from counterlens.experiments.run import Outcome

Inline = tyro.conf.arg(name="")
Overwrite = Annotated[bool, tyro.conf.arg(help="Replace earlier work in the folder.")]
Strings = Annotated[
    Path | None, tyro.conf.arg(help="A file with a string a line; sampled if left out.")
]
Count = Annotated[int, tyro.conf.arg(help="How many strings to probe for each language.")]
Out = Annotated[Path, tyro.conf.arg(help="The folder to write.")]
NewOut = Annotated[
    Path | None, tyro.conf.arg(help="The folder to write; a new one in results/ if left out.")
]
LanguageName = Annotated[
    Positional[str],
    tyro.conf.arg(metavar="LANGUAGE", help="dyck1, shuffle<k>, anbn, anbncn, boolean3 or a .toml"),
]
ModelFolder = Annotated[Positional[str], tyro.conf.arg(metavar="MODEL", help="A model folder.")]


def run(
    languages: Annotated[
        Positional[tuple[str, ...]],
        tyro.conf.arg(metavar="[LANGUAGE ...]", help="Names or .toml files."),
    ] = ("dyck1", "shuffle2"),
    out: NewOut = None,
    strings: Count = 10_000,
    overwrite: Overwrite = False,
    options: Annotated[Computed, Inline] = Computed(),
) -> None:
    """Train, compile the Tracr control, probe and edit both, and write the dashboard."""
    from counterlens.experiments.run import run

    out = _free(out, "run", overwrite)
    outcome = run([cl.language(name) for name in languages], strings=strings, **dict(options))
    _finish(outcome, out, overwrite)


def reproduce(
    out: NewOut = None,
    checkpoints: Path | None = None,
    strings: Count = 10_000,
    overwrite: Overwrite = False,
    options: Annotated[Computed, Inline] = Computed(),
) -> None:
    """Make every result of the paper, as published and under the strict protocol.

    Args:
        checkpoints: The released models: a folder for each language, with model.pt, train.txt and
            test0.txt. Post-norm models are trained if left out.
    """
    from counterlens.experiments.reproduce import reproduce

    out = _free(out, "reproduce", overwrite)
    _finish(reproduce(checkpoints, strings=strings, **dict(options)), out, overwrite)


def train(
    language: LanguageName,
    out: Out,
    strings: Strings = None,
    overwrite: Overwrite = False,
    options: Annotated[TrainOptions, Inline] = TrainOptions(),
) -> None:
    """Train a transformer on a language, and save it."""
    check_writable(out, "model", overwrite, inputs=[language, strings])
    found = cl.language(language)
    illegal: Literal["keep", "error"] = "keep" if options.task == "status" else "error"
    corpus = cl.read_strings(strings, found, illegal=illegal) if strings else None
    _save(cl.train(found, strings=corpus, **dict(options)), out, overwrite)


def compile_(
    language: LanguageName,
    out: Out,
    max_len: int = 50,
    task: Literal["status", "next"] = "status",
    overwrite: Overwrite = False,
) -> None:
    """Compile a transformer whose counters are known with Tracr, and save it.

    Args:
        max_len: The longest string that it takes.
        task: status: member, prefix or illegal. next: which symbols may follow.
    """
    check_writable(out, "model", overwrite, inputs=[language])
    model = cl.compile_tracr(cl.language(language), max_len=max_len, task=task)
    terminal.show_sites(cl.counter_sites(model))
    _save(model, out, overwrite)


def import_(
    checkpoint: Annotated[Positional[Path], tyro.conf.arg(metavar="FILE")],
    language: LanguageName,
    out: Out,
    heads: int,
    positions: bool = False,
    overwrite: Overwrite = False,
) -> None:
    """Convert a checkpoint in the paper's released format, and save it.

    Args:
        checkpoint: The authors' model.pt.
        heads: Its attention heads, which the file does not hold.
        positions: It was trained with its positional encoding; the released ones were not.
    """
    check_writable(out, "model", overwrite, inputs=[checkpoint, language])
    found = cl.language(language)
    _save(cl.import_checkpoint(checkpoint, found, heads=heads, positions=positions), out, overwrite)


def evaluate(
    model: ModelFolder,
    strings: Strings = None,
    out: Path | None = None,
    overwrite: Overwrite = False,
    options: Annotated[Computed, Inline] = Computed(),
) -> None:
    """Say how many strings a saved model gets wholly right.

    Args:
        out: A folder for evaluation.csv, which has a row for each string.
    """
    from counterlens.analysis.evaluate import summarise
    from counterlens.results.tables import to_csv

    if out:
        check_writable(out, "evaluation", overwrite, inputs=[model, strings])
    table = cl.evaluate(*_inputs(model, None, strings, keep_illegal=True), **dict(options))
    terminal.show_recognition(summarise(table))
    if out:
        with saving(out, "evaluation", overwrite) as folder:
            write_file(folder / "evaluation.csv", to_csv(table))
        terminal.say(f"Table: {out / 'evaluation.csv'}")


def probe(
    model: ModelFolder,
    strings: Strings = None,
    out: NewOut = None,
    language: str | None = None,
    overwrite: Overwrite = False,
    options: Annotated[ProbeOptions, Inline] = ProbeOptions(),
) -> None:
    """Probe a saved or a pretrained model for its counters, and write the dashboard.

    Args:
        language: Needed when MODEL is the name of a pretrained model, such as distilgpt2.
    """
    out = _free(out, "probe", overwrite, model, strings)
    _report(cl.probe(*_inputs(model, language, strings), **dict(options)), out, overwrite)


def intervene(
    model: ModelFolder,
    strings: Strings = None,
    out: NewOut = None,
    overwrite: Overwrite = False,
    options: Annotated[InterveneOptions, Inline] = InterveneOptions(),
) -> None:
    """Probe a saved model, edit it to see whether it uses its counters, and write the dashboard."""
    out = _free(out, "intervene", overwrite, model, strings)
    inputs = _inputs(model, None, strings)
    effects = cl.intervene(*inputs, **dict(options))
    where = options.model_dump(exclude={"methods", "targets"})
    heads = cl.heads(*inputs, **options.model_dump(include={"counters", "seed", "device"}))
    _report(cl.probe(*inputs, **where).adding(effects=effects, heads=heads), out, overwrite)


def sweep(
    file: Annotated[Positional[Path], tyro.conf.arg(metavar="FILE")],
    out: Out,
    scheduler: str | None = None,
    workers: int | None = None,
) -> None:
    """Train and probe a grid of models. Run it again to do only what is missing.

    Args:
        file: The sweep file, in TOML.
        scheduler: The address of a Dask scheduler; this machine's cores if left out.
        workers: Processes on this machine; one for each core if left out.
    """
    from counterlens.experiments.output import REPORT
    from counterlens.experiments.sweep import sweep

    outcome = sweep(file, out, scheduler=scheduler, workers=workers)
    terminal.say(f"{outcome.ran} cells run, {outcome.reused} reused")
    if outcome.result is not None:
        _show(outcome.result, out / REPORT)
    for cell, cause in outcome.failures:
        terminal.complain(f"failed: {cell}: {cause}")
    if outcome.failures:
        sys.exit(1)


def report(folder: Annotated[Positional[Path], tyro.conf.arg(metavar="DIR")]) -> None:
    """Write a result folder's dashboard again, from its saved tables alone."""
    from counterlens.experiments.output import REPORT

    result = cl.load_result(folder)
    cl.dashboard(result).write(folder / REPORT)
    _show(result, folder / REPORT)


def _free(out: Path | None, stem: str, overwrite: bool, *inputs: str | Path | None) -> Path:
    from counterlens.experiments.output import check_models_writable, unused_folder

    out = out or unused_folder(stem)
    if stem in ("run", "reproduce"):
        check_models_writable(out)
    check_writable(out, "result", overwrite, inputs=inputs)
    return out


def _inputs(
    name: str, language: str | None, strings: Path | None, keep_illegal: bool = False
) -> tuple[Any, "cl.Language", list[str] | None]:
    from counterlens.subjects import backend
    from counterlens.subjects.subject import reader_for

    found = cl.language(language) if language else None
    if found and not as_path(name).exists():
        if strings:
            cl.read_strings(strings, found)  # a bad file is named before any download
        model = backend.pretrained(name)
    else:
        model = cl.load(name)
    reader = reader_for(model, found or model.counterlens.language)
    if strings is None:
        return model, reader.language, None
    illegal: Any = "keep" if keep_illegal and reader.task == "status" else "error"
    corpus = cl.read_strings(strings, reader.language, illegal=illegal, max_len=reader.max_len)
    return model, reader.language, corpus


def _save(model: Any, out: Path, overwrite: bool) -> None:
    cl.save(model, out, overwrite=overwrite)
    card = model.counterlens
    if card.source == "trained":
        terminal.show_training(card.details)
    else:
        terminal.show_recognition(cl.recognition(model, card.language))
    terminal.say(f"Model: {out}")


def _finish(outcome: "Outcome", out: Path, overwrite: bool) -> None:
    for note in outcome.result.settings["notes"]:
        terminal.say(note)
    _report(outcome.result, out, overwrite, outcome.models)


def _report(
    result: "cl.Result", out: Path, overwrite: bool, models: dict[str, Any] | None = None
) -> None:
    from counterlens.experiments.output import publish

    _show(result, publish(result, out, overwrite, models))


def _show(result: "cl.Result", path: Path) -> None:
    from counterlens.results.headlines import headlines

    if len(result.comparison):
        terminal.show_comparison(result.comparison)
    else:
        terminal.show_headlines(headlines(result), result.axes)
    terminal.say(f"Report: {path}")


_COMMANDS = (run, train, compile_, import_, evaluate, probe, intervene, reproduce, sweep, report)


def main(arguments: Sequence[str] | None = None) -> None:
    commands: Any = {command.__name__.rstrip("_"): command for command in _COMMANDS}
    try:
        with warnings.catch_warnings(), progress.shown():
            warnings.simplefilter("always", ShortfallWarning)
            warnings.showwarning = lambda message, *_, **__: terminal.complain(
                f"warning: {message}"
            )
            tyro.extras.subcommand_cli_from_dict(
                commands,
                prog="counterlens",
                description=cl.__doc__,
                args=arguments,
                config=(FlagCreatePairsOff,),
            )
    except (InputError, OSError, ValidationError) as error:
        cause = explain(error, "options") if isinstance(error, ValidationError) else error
        terminal.complain(f"error: {cause}")
        sys.exit(1)
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        sys.exit(130)
