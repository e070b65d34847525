"""How a counter is updated: what each attention head writes, attends to and is needed for."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.outputs import outputs_by_counter
from counterlens.analysis.causal.study import Activations, Labelled, Study, plan_study
from counterlens.analysis.causal.writing import Writing
from counterlens.analysis.inputs import pick_counters
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.language import Language
from counterlens.options import Located, check
from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.probe import predict
from counterlens.progress import track
from counterlens.subjects.reader import Hooks, Reader
from counterlens.subjects.subject import bind
from counterlens.subjects.watching import capture

_MIN_SHARE = 0.05  # of the counter's direction, for a head to count
_ABLATED_SHARE = 2  # times the strings that `erase` is tried on


def heads(
    model: Any,
    language: Language,
    strings: Iterable[String] | None = None,
    *,
    counters: Sequence[int] | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> pd.DataFrame:
    """One row for each counter and attention head.

    `writes` is the head's share of the counter's direction after its layer, and `counts` whether
    that is 5% or more. `adds <symbol>` is the depth that one such symbol adds through the
    head, against the average symbol. `uniformity` is 1 for even attention over the prefix.
    `probe_drop` and `output_drop` are the accuracy lost when the head is replaced by its mean.
    """
    from counterlens.subjects.backend import output_weights

    options = check(Located, {"counters": counters, "seed": seed, "device": device}, "heads")
    with bind(model, language, options.device) as reader:
        chosen = pick_counters(language, options.counters)
        study = plan_study(reader, strings, options.seed)
        layers, last = range(reader.model.cfg.n_layers), reader.resolve_hooks(None)[-1]
        names = [(f"blocks.{n}.hook_resid_pre", f"blocks.{n}.attn.hook_z") for n in layers]
        hooks = reader.resolve_hooks([*(name for pair in names for name in pair), last])
        stream = study.activations(hooks)
        writing, rows, means = Writing(study.fitted, chosen), [], {}
        for layer in track(layers, "Reading heads"):
            (_, before), (hook, z) = next(stream), next(stream)
            weights = output_weights(reader.model, layer).detach().float().cpu()
            z = z.unflatten(1, weights.shape[:2])
            for head in range(len(weights)):
                if ((z[:, head] != z[0, head]).any(0) & weights[head].any(1)).any():
                    means[layer, head] = _replacing(hook, head, z[:, head].mean(0), reader.offset)
            rows += [{"layer": layer, **row} for row in writing.by_head(before, z, weights)]
        ablated = study.tried.first(_ABLATED_SHARE * study.effort.erased)
        score = _scorer(study, ablated, *next(stream), chosen, options.seed)
        intact = score(())
        drops = {head: intact - score(hooks) for head, hooks in track(means.items(), "Ablating")}
        uniformity = _uniformity(reader, ablated.corpus)

    table = pd.DataFrame(rows)
    places = list(zip(table["layer"], table["head"], table["counter"], strict=True))
    # A constant head is its own mean, so replacing it changes nothing.
    lost = [drops.get((n, head), 0 * intact)[chosen.index(c)] for n, head, c in places]
    table[["probe_drop", "output_drop"]] = np.array(lost)
    table = table.assign(
        model=reader.name,
        language=language.name,
        uniformity=[float(uniformity[layer, head]) for layer, head, _ in places],
        counts=(table["writes"] >= _MIN_SHARE).astype("boolean").mask(table["writes"].isna()),
    )
    columns = ["model", "language", "counter", "layer", "head", "writes", "uniformity"]
    columns += ["probe_drop", "output_drop", "counts", *(f"adds {s}" for s in language.alphabet)]
    return table.sort_values(["counter", "layer", "head"], ignore_index=True)[columns]


def _replacing(name: str, head: int, mean: Float[Tensor, " d_head"], offset: int) -> Hooks:
    def replace(z: Tensor, hook: Any) -> Tensor:
        z = z.clone()
        z[:, offset:, head] = mean.to(z)
        return z

    return [(name, replace)]


def _scorer(
    study: Study, strings: Labelled, hook: str, fitted: Activations, counters: list[int], seed: int
) -> Callable[[Hooks], Float[np.ndarray, "counter 2"]]:
    """Under some hooks: the accuracy of a linear probe at `hook` that was fitted without them,
    and the balanced accuracy of each counter's outputs (NaN for a model with no readout)."""
    reader = study.reader
    order = torch.randperm(len(fitted), generator=torch.Generator().manual_seed(seed))
    depths = torch.from_numpy(study.fitted.counters[:, counters]).long()
    rows = ProbeData(fitted[order].to(reader.device), depths[order].to(reader.device))
    probes = fit_probes(rows, rows, "classify", 1, "fast", seed)
    outputs = outputs_by_counter(reader, strings)
    batches = list(reader.batches(strings.corpus))
    by_row = torch.cat([rows.flatten() for _, rows in batches]).argsort()

    def score(hooks: Hooks) -> Float[np.ndarray, "counter 2"]:
        streams: list[Tensor] = []
        answers = []

        def keep(stream: Tensor, hook: Any) -> None:
            streams.append(stream[:, reader.offset :].flatten(0, 1).float())

        with reader.model.hooks(fwd_hooks=[*hooks, (hook, keep)]):
            for tokens, _ in batches:
                logits = reader.model(tokens)[:, reader.offset :]
                if reader.decoder is not None:
                    answers.append(reader.decode(logits).flatten(0, 1))
        scores = np.full((len(counters), 2), np.nan)
        decoded = predict(probes, torch.cat(streams)[by_row]).cpu().numpy()
        scores[:, 0] = (decoded == strings.counters[:, counters]).mean(0)
        if answers:
            found = torch.cat(answers)[by_row].cpu().numpy()
            scores[:, 1] = [outputs[counter].balanced_accuracy(found) for counter in counters]
        return scores

    return score


def _uniformity(reader: Reader, corpus: Corpus) -> Float[Tensor, "layer head"]:
    """One less the total variation from even attention over all that a query can see."""
    names = [f"blocks.{layer}.attn.hook_pattern" for layer in range(reader.model.cfg.n_layers)]
    runs = (lambda t=tokens: reader.model(t) for tokens, _ in reader.batches(corpus, False))
    overlaps = []
    for seen in capture(reader.model, names, runs):
        patterns = torch.stack(seen).float()
        visible = torch.ones_like(patterns[0, 0, 0])
        visible = visible.tril() if reader.causal else visible
        overlap = patterns.minimum(visible / visible.sum(1, keepdim=True)).sum(-1)
        # A query that sees only itself is uniform whatever the head does.
        overlaps.append(overlap[..., max(reader.offset, 1) :].transpose(1, 2).flatten(2))
    return torch.cat(overlaps, dim=2).mean(2).cpu()
