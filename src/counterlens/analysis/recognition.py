"""Does the model perform its task? A string is right only if every position is."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool

from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, distinct, examinee
from counterlens.analysis.split import Indices
from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.options import Computed, from_arguments
from counterlens.public import public
from counterlens.subjects.binding import reread
from counterlens.subjects.bound import OUTPUTS, BoundModel
from counterlens.subjects.card import RECOGNISED
from counterlens.tasks import Task

_TRIAL_STRINGS = 100
_MENDED = 0.75  # the share of failures that another reading must mend, to show the first one wrong
_LEAST_GAIN, _CLEAR_GAIN = 0.05, 0.25  # in recognition: never enough below, and always above
_MOST_SPARE = 6  # tokens beside the symbols, for each to be tried as a forgotten BOS or end


@public
def evaluate(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> pd.DataFrame:
    """Say of each string whether the model gets it wholly right.

    Args:
        model: A model made here, or a Subject with a readout.
        language: A language, its name or its file.
        strings: The strings, or how many to sample; up to 10,000 by default.
        seed: Sets the sample.
        device: Where the model runs; where it is, by default.

    Returns:
        A row a string: `string`, `length`, `max_depth`, `correct`, `trained_on`, and `longer` than
        any training string. The last two are empty where the training strings are unknown. A task
        with classes adds each one's tokens (`tokens_T`) and the share right (`recall_T`).
    """
    options = from_arguments(Computed, locals(), "evaluate")
    with examinee(model, language, strings, options, keep_copies=True) as found:
        found = _judged(found, with_mistakes=found.sampled)
        corpus = found.trace.corpus
        about = {"string": corpus.strings(), "length": corpus.lengths}
        about["max_depth"] = corpus.max_depths(found.trace.counters)
        return pd.DataFrame(about).join(_outcomes(found, np.arange(len(corpus))))


@public
def recognition(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> dict[str, Any]:
    """The share of distinct strings that the model gets wholly right: `evaluate` in brief.

    The arguments are those of `evaluate`.

    Returns:
        A row of `Result.models`. `recognition` leaves out strings that the model was trained on
        and, unless there are no others, strings longer than any of those. Both have figures of
        their own. If another reading would give a far higher rate, `likely_cause` says so.
    """
    options = from_arguments(Computed, locals(), "recognition")
    with examinee(model, language, strings, options) as found:
        found = _judged(found, with_mistakes=found.sampled)
        return describe(found, np.arange(len(found.trace.corpus)), with_mistakes=False)


def describe(found: Examinee, strings: Indices, *, with_mistakes: bool = True) -> dict[str, Any]:
    """The model's row of `Result.models`, judged on these strings."""
    model = found.model
    row: dict[str, Any] = {
        **found.names,
        "source": model.card.source if model.card else "user",
        "task": model.task.name if model.task else None,
        "causal": model.backend.causal,
    }
    if model.task is None:
        return row
    if with_mistakes and model.task.takes_illegal:
        found = _judged(replace(found, trace=found.trace.select(strings)), with_mistakes=True)
        strings = np.arange(len(found.trace.corpus))
    outcomes = _outcomes(found, strings)
    row |= summarise(outcomes)
    if row["falls_short"]:
        longer = outcomes["longer"].fillna(False).to_numpy(bool)
        usual = strings if longer.all() else strings[~longer]
        row["likely_cause"] = _misreading(found, usual[:_TRIAL_STRINGS])
        if row["likely_cause"] is None and model.training_strings.longest is None:
            lengths = found.trace.corpus.lengths[strings]
            row["likely_cause"] = _length_limit(outcomes["correct"], lengths)
    return row


def summarise(outcomes: pd.DataFrame) -> dict[str, Any]:
    """From `evaluate`'s table, in which copies of a string count once."""
    outcomes = outcomes.drop_duplicates("string") if "string" in outcomes else outcomes
    seen, longer = (outcomes[n].fillna(False).to_numpy(bool) for n in ("trained_on", "longer"))
    groups = {"": (~seen & ~longer) | longer.all(), "_seen": seen, "_longer": longer}
    summary: dict[str, Any] = {}
    for ending, chosen in groups.items():
        summary[f"recognition{ending}"] = float(outcomes["correct"][chosen].mean())
        summary[f"strings{ending}"] = int(chosen.sum())
    # A language with few members can leave no fresh string to judge by.
    judged = outcomes[next(chosen for chosen in groups.values() if chosen.any())]
    summary["falls_short"] = bool(judged["correct"].mean() < RECOGNISED)
    summary["unseen"] = bool(outcomes["trained_on"].notna().all())
    for column in [name for name in outcomes if name.startswith("recall_")]:
        tokens = judged[column.replace("recall_", "tokens_")]
        right = (judged[column] * tokens).sum()
        summary[column] = float(right / tokens.sum()) if tokens.any() else np.nan
    return summary


def right_at(
    found: Examinee, rows: Indices, outputs: torch.Tensor | None = None
) -> Bool[np.ndarray, " row"]:
    """Whether the model's outputs, or these in their place, are right at each of the rows."""
    task, language = task_of(found.model)
    outputs = found.recording.one(rows, OUTPUTS) if outputs is None else outputs
    strings = np.unique(found.trace.corpus.owners[rows])
    answers = task.answers(language, found.trace.select(strings))
    chosen = np.searchsorted(found.trace.corpus.rows_of(strings), rows)
    return task.right(outputs.cpu(), torch.from_numpy(answers[chosen])).numpy()


def task_of(model: BoundModel) -> tuple[Task, Language]:
    language, card = model.language, model.card
    if not isinstance(language, Language):
        raise InputError("text has no right answers, so there is nothing to recognise")
    if model.task is None:
        if card is None:
            why = "was not made here"
        elif card.language.name == language.name:
            why = "was made for another language of that name"
        else:
            why = f"was made for {card.language.name}"
        raise InputError(
            f"the model {model.name!r} {why}, so its logits cannot be read as answers for "
            f"{language.name}; say how with Subject(model, readout=...), or --readout"
        )
    return model.task, language


def _judged(found: Examinee, *, with_mistakes: bool) -> Examinee:
    """On members alone, a model that accepts everything would look perfect."""
    task, language = task_of(found.model)
    corpus = found.trace.corpus
    if not (with_mistakes and language.accepting(found.trace)[corpus.last_rows].all()):
        return found
    mixed = task.strings(language, corpus, np.random.default_rng(found.seed))
    if mixed is corpus:
        return found
    return replace(found, trace=distinct(language.trace(mixed, None)))


def _outcomes(found: Examinee, strings: Indices) -> pd.DataFrame:
    task, language = task_of(found.model)
    right = right_at(found, found.trace.corpus.rows_of(strings))
    trace = found.trace.select(strings)
    corpus = trace.corpus
    hashes, longest = found.model.training_strings
    unknown = pd.array([None] * len(corpus), dtype="boolean")
    table = pd.DataFrame(
        {
            "correct": np.logical_and.reduceat(right, corpus.starts),
            "trained_on": unknown if hashes is None else np.isin(corpus.hashes, hashes),
            "longer": unknown if longest is None else corpus.lengths > longest,
        }
    )
    counted = corpus.positions == 0 if task.per_string else np.ones_like(right)
    for index, name in enumerate(task.classes):
        of_class = counted & (task.answers(language, trace)[:, 0] == index)
        tokens = pd.Series(np.bincount(corpus.owners[of_class], minlength=len(corpus)))
        table[f"tokens_{name}"] = tokens
        table[f"recall_{name}"] = np.bincount(corpus.owners, of_class & right) / tokens
    return table


def _length_limit(correct: pd.Series, lengths: Indices) -> str | None:
    """Whether it fails only on long strings, which it may never have been trained on."""
    by_length = correct.groupby(lengths)
    right, count = by_length.sum().cumsum(), by_length.size().cumsum()
    good = count[(right >= RECOGNISED * count) & (count >= _TRIAL_STRINGS)]
    good = good[by_length.mean()[good.index] >= RECOGNISED]
    if good.empty:
        return None
    return (
        f"it recognises strings of up to {good.index[-1]} tokens, and fails on longer ones; if it "
        "was trained on none so long, give shorter strings, or Subject(model, trained_on=...)"
    )


def _misreading(found: Examinee, strings: Indices) -> str | None:
    """Another way to read the model under which it does far better, if there is one."""
    few = replace(found, trace=found.trace.select(strings))
    rates = {}
    for changes in _other_readings(few):
        with suppress(InputError):
            reading = ", ".join(f"{name}={value!r}" for name, value in changes.items())
            rates[reading] = _rate(replace(few, model=reread(found.model, **changes)))
    if not rates:
        return None
    best, as_given = max(rates, key=rates.__getitem__), _rate(few)
    # It must mend most of the failures, or very many of them.
    if rates[best] - as_given < np.clip(_MENDED * (1 - as_given), _LEAST_GAIN, _CLEAR_GAIN):
        return None
    return (
        f"it is probably read wrongly: with {best} it gets {rates[best]:.0%} of {len(strings)} "
        f"strings right, against {as_given:.0%}"
    )


def _rate(found: Examinee) -> float:
    corpus = found.trace.corpus
    right = right_at(found, np.arange(len(corpus.symbols)))
    return float(np.logical_and.reduceat(right, corpus.starts).mean())


def _other_readings(few: Examinee) -> list[dict[str, Any]]:
    """Changes to the Subject's fields that would mend the usual mistakes."""
    model, subject = few.model, few.model.subject
    if model.card and (subject.readout, subject.prefix, subject.suffix) == (None, None, None):
        return []  # a model made here knows how it is read
    task, language = task_of(model)
    symbols = model.ids[: len(language.alphabet)].tolist()
    n_tokens = model.backend.n_tokens or max(*symbols, model.backend.logits_shape[-1], 3) + 2
    spare = [] if n_tokens > len(symbols) + _MOST_SPARE else sorted({*range(n_tokens)} - {*symbols})
    readings: list[dict[str, Any]] = [{"prefix": ids} for ids in [(), *zip(spare, strict=True)]]
    if task.per_string:
        readings += [{"answer_at": 0}, {"answer_at": -1}]
        readings += [{"suffix": ids} for ids in [(), *zip(spare, strict=True)]]
    elif task.name in ("next", "lm"):
        # The sigmoid is first, and so wins a tie: its models are often right by their softmax too.
        readings += [{"readout": "sigmoid"} | ({"task": "next"} if subject.task == "lm" else {})]
        readings += [{"readout": "softmax"}]
        readings += [{"readout": "softmax", "suffix": (end,)} for end in _likely_end(few, symbols)]
    return readings


def _likely_end(few: Examinee, symbols: list[int]) -> list[int]:
    """The token, other than a symbol, that the model likes best after a whole string; if any."""
    model, corpus = few.model, few.trace.corpus
    tokens, lengths = model.tokens(corpus.select(np.arange(min(len(corpus), 8))))
    last = model.backend.run(tokens)[np.arange(len(tokens)), lengths - 1 - len(model.suffix)]
    ranked = last.float().softmax(-1).mean(0).argsort(descending=True).tolist()
    return [token for token in ranked if token not in symbols][:1]
