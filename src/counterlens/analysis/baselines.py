"""What can be said about a target without looking at the model."""

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from counterlens.analysis.protocol import Layout
from counterlens.options import Kind

Predicted = Shaped[np.ndarray, " scored"]


def majority(layout: Layout, labels: np.ndarray, kind: Kind) -> Predicted:
    return _look_up(layout, np.zeros(len(labels), dtype=np.int64), labels, kind)


def token_position_table(layout: Layout, labels: np.ndarray, kind: Kind) -> Predicted:
    corpus = layout.corpus
    return _look_up(layout, corpus.positions * len(corpus.alphabet) + corpus.symbols, labels, kind)


def token_position_inputs(layout: Layout, device: torch.device) -> Float[Tensor, "row feature"]:
    """The token as a one-hot and the position as a number, for a probe to read."""
    corpus, order = layout.corpus, layout.order
    inputs = np.zeros((len(order), len(corpus.alphabet) + 1), dtype=np.float32)
    inputs[np.arange(len(order)), corpus.symbols[order]] = 1
    inputs[:, -1] = corpus.positions[order]
    return torch.from_numpy(inputs).to(device)


def _look_up(
    layout: Layout, cells: Int[np.ndarray, " row"], labels: np.ndarray, kind: Kind
) -> Predicted:
    """Each cell's commonest or mean training label; the overall one, for a cell never seen."""
    n_cells = int(cells.max()) + 1
    predicted = []
    for fold in layout.folds:
        training = np.concatenate([fold.fit, fold.validation])
        seen_cells, seen = cells[training], labels[training]
        rows = np.bincount(seen_cells, minlength=n_cells)
        if kind == "regress":
            means = np.bincount(seen_cells, seen, n_cells) / np.maximum(rows, 1)
            answers = np.where(rows > 0, means, seen.mean(dtype=np.float64))
        else:
            values = np.unique(seen)
            pairs = seen_cells * len(values) + np.searchsorted(values, seen)
            counts = np.bincount(pairs, minlength=n_cells * len(values)).reshape(n_cells, -1)
            answers = values[np.where(rows > 0, counts.argmax(axis=1), counts.sum(axis=0).argmax())]
        predicted.append(answers[cells[fold.test]])
    return np.concatenate(predicted)
