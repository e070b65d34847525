"""Where a depth classifier goes wrong: by kind of row, by depth decoded, and string by string."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from counterlens.analysis.protocol import Layout
from counterlens.analysis.study import Reading

_WORST, _OTHERS = 20, 10  # strings kept as examples


def breakdown(
    layout: Layout, reading: Reading, model_right: Bool[np.ndarray, " row"] | None
) -> pd.DataFrame:
    """The accuracy of the probe, its baselines and the model, on each group of scored rows."""
    corpus, scored = layout.corpus, layout.scored
    depths = reading.question.column.values
    owners, positions = corpus.owners[scored], corpus.positions[scored]
    groups = {
        "all": np.zeros_like(positions),
        "depth": depths[scored],
        "position": positions + 1,
        "length": layout.strings.lengths[owners],
        "max_depth": corpus.max_depths(depths[:, None])[owners],
        "changed": (depths[scored] != np.where(positions > 0, depths[scored - 1], 0)).astype(int),
    }
    predictions = {"score": reading.fitted.predicted, **reading.baselines}
    right = {name: predicted == depths[scored] for name, predicted in predictions.items()}
    if model_right is not None and layout.strict:
        right["model_accuracy"] = model_right[scored]
    frames = []
    for by, values in groups.items():
        group, distinct = pd.factorize(values, sort=True)
        rows = np.bincount(group)
        shares = {name: np.bincount(group, hits) / rows for name, hits in right.items()}
        frames.append(pd.DataFrame({"by": by, "value": distinct, "rows": rows, **shares}))
    return pd.concat(frames)


def confusion(layout: Layout, reading: Reading) -> pd.DataFrame:
    truth = reading.question.column.values[layout.scored]
    pairs = pd.DataFrame({"depth": truth, "decoded": reading.fitted.predicted})
    return pairs.groupby(["depth", "decoded"]).size().reset_index(name="rows")


def pick_examples(layout: Layout, readings: Sequence[Reading]) -> list[np.ndarray]:
    """The strings that these probes get most wrong, then some spread over the rest, each as its
    places among the scored rows."""
    starts = np.flatnonzero(layout.corpus.positions[layout.scored] == 0)
    wrong = sum(r.fitted.predicted != r.question.column.values[layout.scored] for r in readings)
    distinct = np.unique(layout.scored_strings[starts], return_index=True)[1]
    ranked = distinct[np.argsort(-np.add.reduceat(wrong, starts)[distinct], kind="stable")]
    others = ranked[_WORST:][::-1][:: max(len(ranked) // _OTHERS, 1)][:_OTHERS][::-1]
    ends = np.append(starts[1:], len(layout.scored))
    return [np.arange(starts[index], ends[index]) for index in (*ranked[:_WORST], *others)]


def examples(
    layout: Layout, reading: Reading, picked: Sequence[np.ndarray]
) -> Iterator[Mapping[str, Any]]:
    corpus = layout.corpus
    for rank, places in enumerate(picked):
        rows = layout.scored[places]
        truth, decoded = reading.question.column.values[rows], reading.fitted.predicted[places]
        yield {
            "string": " ".join(corpus.alphabet[symbol] for symbol in corpus.symbols[rows].tolist()),
            "depth": " ".join(map(str, truth.tolist())),
            "decoded": " ".join(map(str, decoded.tolist())),
            "mistakes": int((truth != decoded).sum()),
            "rank": rank,
        }
