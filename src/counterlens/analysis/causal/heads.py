"""How a counter is updated: what each attention head writes, attends to and is needed for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.dependence import Dependence
from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.looking import Head, looking
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.causal.writing import Writing
from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, examinee
from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.options import Located, from_arguments
from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.probe import predict
from counterlens.progress import track
from counterlens.public import public
from counterlens.results.tables import table
from counterlens.subjects.backend.attention import AttentionLayer
from counterlens.subjects.backend.base import Hooks
from counterlens.subjects.bound import OUTPUTS

_MIN_SHARE = 0.05  # of the counter's direction, for a head to count
_PROBED_ROWS = 10_000


@public
def heads(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    counters: int | Sequence[int] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> pd.DataFrame:
    """Say what each attention head does for each counter.

    Args:
        model: A TransformerLens or Hugging Face transformer, or a Subject of one.
        language: A language, its name or its file.
        strings: The strings, or how many to sample; up to 10,000 by default.
        counters: Numbered from 0; all by default.
        seed: Sets the sample and the split.
        device: Where the model runs; where it is, by default.

    Returns:
        A row for each counter and head. `writes` is the head's share of the counter's direction
        after its layer, and `counts` whether that is 5% or more. `adds <symbol>` is the depth that
        one such symbol adds through it. `uniformity` is 1 for even attention. `probe_drop` and
        `output_drop` are what is lost when the head is replaced by its mean. For a stack,
        `top_attention` is its attention to the bracket on top, and `top_mask_drop` and
        `random_mask_drop` the accuracy lost when that bracket, or another, is hidden from it.
    """
    options = from_arguments(Located, locals(), "heads")
    with examinee(model, language, strings, options) as found:
        return heads_of(found, options.counters)


def heads_of(found: Examinee, counters: Sequence[int] | None) -> pd.DataFrame:
    chosen = found.counters(counters)
    if not isinstance(found.language, Language):
        raise InputError("what a head adds for each symbol has no meaning in real text")
    layers, sample = found.model.backend.attention_layers(), EditSample(found)
    frame, means = _written(sample, layers, chosen, found.language.alphabet)
    dependence = Dependence(sample, Design(sample.fitted))
    frame = frame.merge(_drops(sample, dependence, layers, frame, means, chosen), how="left")
    frame = frame.merge(looking(sample, dependence, layers), how="left")
    frame["counts"] = (frame["writes"] >= _MIN_SHARE).astype("boolean").mask(frame["writes"].isna())
    return table("heads", frame.assign(**found.names).sort_values(["counter", "layer", "head"]))


def _written(
    sample: EditSample,
    layers: Sequence[AttentionLayer],
    counters: list[int],
    alphabet: tuple[str, ...],
) -> tuple[pd.DataFrame, dict[Head, Tensor]]:
    """What each head writes of each counter, and the mean output of each head that varies."""
    writing, rows, means = Writing(sample.fitted, counters, alphabet), [], {}
    hooks = [h for layer in layers if layer.weights.any() for h in (layer.input_hook, layer.z_hook)]
    recorded = sample.examinee.recording.at(sample.fitted_rows, hooks)
    for index, layer in enumerate(track(layers, "Reading heads")):
        if not layer.weights.any():  # as most of a compiled model's are
            rows += [{"layer": index, **row} for row in writing.nothing(len(layer.weights))]
            continue
        before, z = (next(recorded)[1].cpu() for _ in range(2))
        z = z.unflatten(1, layer.weights.shape[:2])
        for head in ((z != z[0]).any(0) & layer.weights.any(2)).any(1).nonzero()[:, 0].tolist():
            means[index, head] = z[:, head].mean(0)
        written = writing.by_head(before, layer.scaled(z), layer.weights)
        rows += [{"layer": index, **row} for row in written]
    return pd.DataFrame(rows), means


def _drops(
    sample: EditSample,
    dependence: Dependence,
    layers: Sequence[AttentionLayer],
    written: pd.DataFrame,
    means: dict[Head, Tensor],
    counters: list[int],
) -> pd.DataFrame:
    """Each ablation is a run of the whole model, so only the heads that write most get one."""
    largest = written["writes"].abs().groupby([written["layer"], written["head"]]).max().fillna(0)
    ablated = sorted(means, key=lambda head: -largest[head])[: sample.effort.heads]
    score = _scorer(sample, dependence, counters)
    intact = score(())
    # A constant head is its own mean, so replacing it changes nothing.
    drops = {head: 0 * intact for head in largest.index if head not in means}
    for layer, head in track(ablated, "Ablating"):
        replace = _replacing(head, means[layer, head], len(sample.model.prefix))
        drops[layer, head] = intact - score([(layers[layer].z_hook, replace)])
    return pd.DataFrame(
        {
            "layer": layer,
            "head": head,
            "counter": counter,
            "probe_drop": probe,
            "output_drop": output,
        }
        for (layer, head), lost in drops.items()
        for counter, (probe, output) in zip(counters, lost, strict=True)
    )


def _replacing(
    head: int, mean: Float[Tensor, " d_head"], offset: int
) -> Callable[[Tensor], Tensor]:
    def replace(z: Tensor) -> Tensor:
        z = z.clone()
        z[:, offset:, head] = mean.to(z)
        return z

    return replace


def _scorer(
    sample: EditSample, dependence: Dependence, counters: list[int]
) -> Callable[[Hooks], Float[np.ndarray, "counter 2"]]:
    """Under some hooks: the accuracy of a linear probe at the last layer that was fitted without
    them, and the share that is left of what the output does with each counter."""
    model, trace = sample.model, dependence.trace
    last = model.backend.default_hooks()[-1]
    values = sample.examinee.recording.one(sample.fitted_rows[:_PROBED_ROWS], last)
    depths = torch.from_numpy(sample.fitted.counters[:_PROBED_ROWS, counters]).long()
    cut = len(values) * 9 // 10
    fit, validation = (
        ProbeData(values[part], depths[part]) for part in (slice(cut), slice(cut, None))
    )
    probes = fit_probes(fit, validation, "classify", 1, "fast", sample.examinee.seed)

    def score(hooks: Hooks) -> Float[np.ndarray, "counter 2"]:
        found = model.collect(trace.corpus, [last, OUTPUTS], edits=lambda _: hooks)
        decoded, outputs = predict(probes, found[last]).cpu().numpy(), found[OUTPUTS].cpu()
        kept = [1 - dependence.lost(outputs, counter, "depth")[0] for counter in counters]
        return np.column_stack([(decoded == trace.counters[:, counters]).mean(0), kept])

    return score
