"""Does the model perform its task? A string is right only if every position is."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from counterlens.analysis.inputs import prepare
from counterlens.languages.corpus import Corpus, String, numbered
from counterlens.languages.language import Language
from counterlens.languages.machine import STATUS_NAMES
from counterlens.languages.trace import Trace
from counterlens.subjects.card import RECOGNISED
from counterlens.subjects.reader import Reader
from counterlens.subjects.subject import bind


def evaluate(
    model: Any,
    language: Language,
    strings: Iterable[String] | None = None,
    *,
    seed: int = 0,
    device: str = "cpu",
) -> pd.DataFrame:
    """A row a string: `string`, `length`, `max_depth`, `correct` and `trained_on`.

    `trained_on` is empty where the model's training strings are unknown. The status task takes
    illegal strings too, and adds each string's tokens of a class (`tokens_T`) and the share of them
    answered rightly (`recall_T`), for T, P and F.
    """
    with bind(model, language, device) as reader:
        return _table(reader, _corpus(reader, strings, seed))


def recognition(
    model: Any,
    language: Language,
    strings: Iterable[String] | None = None,
    *,
    seed: int = 0,
    device: str = "cpu",
) -> dict[str, Any]:
    """`evaluate` in brief: the share of strings wholly right, leaving out those trained on."""
    with bind(model, language, device) as reader:
        return describe(reader, _table(reader, _corpus(reader, strings, seed)))


def describe(reader: Reader, table: pd.DataFrame | None) -> dict[str, Any]:
    """A row of `Result.models`. There is no table for a model that has no readout."""
    return {
        "model": reader.name,
        "language": reader.language.name,
        "source": reader.card.source if reader.card else "user",
        "task": reader.task,
        **({"falls_short": None} if table is None else summarise(table)),
    }


def summarise(table: pd.DataFrame) -> dict[str, Any]:
    seen = table.trained_on.fillna(False).to_numpy(dtype=bool)
    fresh = table[~seen]
    # A language with few members can leave no fresh string to judge by.
    judged = fresh if len(fresh) else table
    summary = {
        "recognition": float(fresh.correct.mean()),
        "strings": len(fresh),
        "recognition_seen": float(table.correct[seen].mean()),
        "strings_seen": int(seen.sum()),
        "falls_short": bool(judged.correct.mean() < RECOGNISED),
    }
    for name in STATUS_NAMES if "tokens_T" in table else ():
        tokens = judged[f"tokens_{name}"]
        right = (judged[f"recall_{name}"] * tokens).sum()
        summary[f"recall_{name}"] = float(right / tokens.sum()) if tokens.any() else np.nan
    return summary


def assess(
    reader: Reader, corpus: Corpus, judged: Int[np.ndarray, " string"], seed: int
) -> tuple[dict[str, Any], Bool[np.ndarray, " row"] | None]:
    """The model's row of `Result.models` on the strings `judged` of a legal corpus, and which of
    the corpus's rows it is seen to get right."""
    if reader.decoder is None:
        return describe(reader, None), None
    chosen, rows = corpus.select(judged), corpus.rows_of(judged)
    right = np.zeros(len(corpus.symbols), dtype=bool)
    right[rows] = _right(reader, chosen, reader.language.trace(chosen))[1]
    if reader.task == "status":
        return describe(reader, _table(reader, _with_mistakes(reader, chosen, seed))), right
    return describe(reader, _outcomes(reader, chosen, right[rows])), right


def _right(reader: Reader, corpus: Corpus, trace: Trace) -> tuple[np.ndarray, np.ndarray]:
    """The true answers, and the rows at which the model gives them."""
    truth = reader.language.answers(reader.task, trace.states, trace.counters)
    return truth, (reader.answers(corpus) == truth).all(axis=1)


def _corpus(reader: Reader, strings: Iterable[String] | None, seed: int) -> Corpus:
    reader.require_readout()
    corpus = prepare(reader.language, strings, seed, [reader])
    sampled_status = strings is None and reader.task == "status"
    return _with_mistakes(reader, corpus, seed) if sampled_status else corpus


def _with_mistakes(reader: Reader, corpus: Corpus, seed: int) -> Corpus:
    """On members alone, a model that never answers F would look perfect."""
    return reader.language.with_mistakes(corpus, np.random.default_rng(seed))


def _table(reader: Reader, corpus: Corpus) -> pd.DataFrame:
    is_status = reader.task == "status"
    trace = reader.language.trace(corpus, None if is_status else numbered)
    truth, right = _right(reader, corpus, trace)
    table = pd.DataFrame(
        {
            "string": corpus.strings(),
            "length": corpus.lengths,
            "max_depth": corpus.max_depths(trace.counters),
        }
    ).join(_outcomes(reader, corpus, right))
    for index, name in enumerate(STATUS_NAMES if is_status else ()):
        of_class = truth[:, 0] == index
        tokens = pd.Series(np.bincount(corpus.owners[of_class], minlength=len(corpus)))
        table[f"tokens_{name}"] = tokens
        table[f"recall_{name}"] = np.bincount(corpus.owners, of_class & right) / tokens
    return table


def _outcomes(reader: Reader, corpus: Corpus, right: Bool[np.ndarray, " row"]) -> pd.DataFrame:
    known = reader.card.trained_on if reader.card else None
    unknown = pd.array([None] * len(corpus), dtype="boolean")
    return pd.DataFrame(
        {
            "correct": np.logical_and.reduceat(right, corpus.starts),
            "trained_on": unknown if known is None else np.isin(corpus.hashes, known),
        }
    )
