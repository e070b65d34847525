"""The command line. Each command imports what it needs itself, so that `--help` is instant."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from pydantic import ValidationError
from tyro.conf import DisallowNone, FlagCreatePairsOff, Positional

import counterlens as cl
from counterlens import progress, terminal
from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.folders import check_writable, saving, write_file
from counterlens.options import (
    Computed,
    ExamineOptions,
    InterveneOptions,
    LanguageOptions,
    ModelOptions,
    ProbeOptions,
    TrainOptions,
    explain,
)

Inline = tyro.conf.arg(name="")
Overwrite = Annotated[bool, tyro.conf.arg(help="Replace earlier work in the folder.")]
Count = Annotated[int, tyro.conf.arg(help="How many strings to probe for each language.")]
Out = Annotated[Path, tyro.conf.arg(help="The folder to write.")]
NewOut = Annotated[
    Path | None, tyro.conf.arg(help="The folder to write; a new one in results/ if left out.")
]
LanguageName = Annotated[
    Positional[str],
    tyro.conf.arg(
        metavar="LANGUAGE", help="Such as dyck1, dyck-2-3, shuffle2, anbn or a .toml file."
    ),
]
ModelName = Annotated[
    Positional[str],
    tyro.conf.arg(metavar="MODEL", help="A folder of ours, or a Hugging Face folder or name."),
]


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
    """Train a model, compile one with Tracr, examine both, and write the report."""
    from counterlens.experiments.run import run

    out = _free(out, "run", overwrite)
    outcome = run([cl.language(name) for name in languages], strings=strings, **dict(options))
    _report(outcome.result, out, overwrite, outcome.models)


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
    outcome = reproduce(checkpoints, strings=strings, **dict(options))
    _report(outcome.result, out, overwrite, outcome.models)


def train(
    language: LanguageName,
    out: Out,
    overwrite: Overwrite = False,
    given: Annotated[LanguageOptions, Inline] = LanguageOptions(),
    options: Annotated[TrainOptions, Inline] = TrainOptions(),
) -> None:
    """Train a transformer on a language, and save it."""
    from counterlens.experiments.inputs import read_corpus
    from counterlens.tasks import TASKS

    check_writable(out, "model", overwrite, inputs=[language, given.strings])
    found = cl.language(language, alphabet=given.alphabet)
    strings = read_corpus(given, found, keep_illegal=TASKS[options.task].takes_illegal)
    _save(cl.train(found, strings, **dict(options)), out, overwrite)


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
    model = cl.compile_tracr(language, max_len=max_len, task=task)
    terminal.show_sites(cl.counter_sites(model))
    _save(model, out, overwrite)


def import_(
    checkpoint: Annotated[Positional[Path], tyro.conf.arg(metavar="FILE")],
    language: LanguageName,
    out: Out,
    heads: int,
    positions: bool = False,
    force: bool = False,
    overwrite: Overwrite = False,
) -> None:
    """Convert a checkpoint in the paper's released format, and save it.

    Args:
        checkpoint: The authors' model.pt.
        heads: Its attention heads, which the file does not hold.
        positions: It was trained with its positional encoding; the released ones were not.
        force: Take these settings even where others fit the language better.
    """
    check_writable(out, "model", overwrite, inputs=[checkpoint, language])
    model = cl.import_checkpoint(
        checkpoint, language, heads=heads, positions=positions, force=force
    )
    _save(model, out, overwrite)


def examine(
    model: ModelName,
    out: NewOut = None,
    overwrite: Overwrite = False,
    given: Annotated[ModelOptions, Inline] = ModelOptions(),
    options: Annotated[ExamineOptions, Inline] = ExamineOptions(),
) -> None:
    """Ask whether a model keeps a counter, where, and whether it uses it; write the report."""
    out = _free(out, "examine", overwrite, model, *given.files)
    _report(cl.examine(*_inputs(model, given), **dict(options)), out, overwrite)


def evaluate(
    model: ModelName,
    out: Path | None = None,
    overwrite: Overwrite = False,
    given: Annotated[ModelOptions, Inline] = ModelOptions(),
    options: Annotated[Computed, Inline] = Computed(),
) -> None:
    """Say how many strings a model gets wholly right.

    Args:
        out: A folder for evaluation.csv, which has a row for each string.
    """
    from counterlens.analysis.recognition import summarise
    from counterlens.results.csv import to_csv

    if out:
        check_writable(out, "evaluation", overwrite, inputs=[model, *given.files])
    subject, language, strings = _inputs(model, given)
    table = cl.evaluate(subject, language, strings, **dict(options))
    summary = summarise(table)
    terminal.show_recognition(summary)
    if summary["falls_short"]:
        explained = cl.recognition(subject, language, table["string"], **dict(options))
        if cause := explained.get("likely_cause"):
            terminal.complain(f"warning: {cause}")
    if out:
        with saving(out, "evaluation", overwrite) as folder:
            write_file(folder / "evaluation.csv", to_csv(table))
        terminal.say(f"Table: {out / 'evaluation.csv'}")


def probe(
    model: ModelName,
    out: NewOut = None,
    overwrite: Overwrite = False,
    given: Annotated[ModelOptions, Inline] = ModelOptions(),
    options: Annotated[ProbeOptions, Inline] = ProbeOptions(),
) -> None:
    """Only probe a model for its counters, and write the report."""
    out = _free(out, "probe", overwrite, model, *given.files)
    _report(cl.probe(*_inputs(model, given), **dict(options)), out, overwrite)


def intervene(
    model: ModelName,
    out: NewOut = None,
    overwrite: Overwrite = False,
    given: Annotated[ModelOptions, Inline] = ModelOptions(),
    options: Annotated[InterveneOptions, Inline] = InterveneOptions(),
) -> None:
    """Examine a model with every kind of edit, or with those chosen, and write the report."""
    from counterlens.experiments.examine import examine_with

    out = _free(out, "intervene", overwrite, model, *given.files)
    subject, language, strings = _inputs(model, given)
    rest = ExamineOptions(**options.model_dump(exclude={"methods", "targets"}))
    _report(examine_with({None: subject}, language, strings, rest, edits=options), out, overwrite)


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
    """Write a result folder's report again, from its saved tables alone."""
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


def _inputs(model: str, given: ModelOptions) -> tuple[Any, Any, Any]:
    from counterlens.experiments.inputs import open_inputs

    return open_inputs(model, given)


def _save(model: Any, out: Path, overwrite: bool) -> None:
    cl.save(model, out, overwrite=overwrite)
    card = model.counterlens
    if card.source == "trained":
        terminal.show_training(card.details)
    else:
        terminal.show_recognition(cl.recognition(model, card.language))
    terminal.say(f"Model: {out}")


def _report(
    result: "cl.Result", out: Path, overwrite: bool, models: dict[str, Any] | None = None
) -> None:
    from counterlens.experiments.output import publish

    _show(result, publish(result, out, overwrite, models))


def _show(result: "cl.Result", path: Path) -> None:
    if len(result.comparison):
        terminal.show_comparison(result.comparison)
    else:
        terminal.show_verdicts(result.verdicts)
    terminal.show_shortfalls(result.models)
    for note in result.notes:
        terminal.say(note)
    terminal.say(f"Report: {path}")


_COMMANDS = (
    examine,
    run,
    train,
    compile_,
    import_,
    evaluate,
    probe,
    intervene,
    reproduce,
    sweep,
    report,
)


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
                config=(DisallowNone, FlagCreatePairsOff),
            )
    except (InputError, OSError, ValidationError) as error:
        cause = explain(error, "options") if isinstance(error, ValidationError) else error
        terminal.complain(f"error: {cause}")
        sys.exit(1)
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        sys.exit(130)
