"""Does the depth probe hold on longer and on deeper strings than it was fitted on?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from counterlens.analysis.examinee import Examinee
from counterlens.analysis.failures import failures_of, within
from counterlens.analysis.probing.job import Asked
from counterlens.exceptions import InputError
from counterlens.languages import limits
from counterlens.languages.language import DEFAULT_MAX_LEN, Language
from counterlens.languages.trace import Trace
from counterlens.options import ProbeOptions
from counterlens.results.result import Result

_FITTED, _HARDER = 640, 200  # strings
_USUAL_DEPTH = 0.9  # the share of strings that are not called deep


def on_harder_strings(
    found: Examinee, hooks: Sequence[str], options: ProbeOptions
) -> Iterator[Result]:
    """Only for strings that were sampled: others may differ from a sample in more than size."""
    language, model = found.language, found.model
    if (
        not (found.sampled and isinstance(language, Language))
        or model.answers_per_string
        or len(found.folds) > 1
    ):
        return
    fold = found.folds[0]
    usual = found.trace.select(np.concatenate([fold.validation, fold.fit])[:_FITTED])
    longest = int(usual.corpus.lengths.max())
    room = min(model.max_len or limits.MAX_LENGTH, 2 * DEFAULT_MAX_LEN)
    depth = int(np.quantile(usual.corpus.max_depths(usual.counters), _USUAL_DEPTH))
    brief = ProbeOptions(
        hooks=tuple(hooks),
        counters=options.counters,
        probe_layers=(min(options.probe_layers),),
        baselines=("majority", "token_position"),
        seed=options.seed,
    )
    for how, bounds in (
        ({"min_len": DEFAULT_MAX_LEN + 1, "max_len": room}, (longest, None)),
        ({"max_len": longest, "sampler": "deep"}, (None, depth)),
    ):
        # The language may have no such strings, or the model no room for them.
        with suppress(InputError):
            corpus = language.encode(language.sample_up_to(_HARDER, seed=options.seed, **how))
            examinee = within(replace(found, trace=_joined(usual, language.trace(corpus))), *bounds)
            yield failures_of(examinee, brief, Asked(None, None))


def _joined(usual: Trace, harder: Trace) -> Trace:
    new = np.flatnonzero(~np.isin(harder.corpus.hashes, usual.corpus.hashes))
    return usual + harder.select(new) if len(new) else usual
