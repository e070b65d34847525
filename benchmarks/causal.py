"""Every causal test on the default Shuffle-2 model, against a plain loop making the same edits."""

import numpy as np
import torch
from harness import Row, timed

import counterlens as cl
from counterlens.analysis.causal.intervene import applicable, effects_of
from counterlens.analysis.examinee import examinee
from counterlens.options import METHODS, Computed
from counterlens.subjects.backend.rerun import Rerun

BATCH = 128


class PlainLoop(Rerun):
    """`run_with_hooks` from the tokens of whole strings, in batches of one length."""

    def __init__(self, backend, tokens, lengths, hooks):
        super().__init__(backend, tokens, lengths)

    def at_tokens(self, hook, strings, places, deltas):
        for sites, length in self._batches(strings):
            at = np.arange(len(sites)), places[sites]
            added = torch.zeros(len(sites), length, deltas.shape[1])
            added[at] = deltas[sites]
            yield sites, self._with_added(hook, strings[sites], added)[at][:, None]

    def everywhere(self, hook, strings, deltas):
        for runs, length in self._batches(strings):
            yield runs, self._with_added(hook, strings[runs], deltas[runs, :length])

    def _batches(self, strings):
        lengths = self.lengths[strings]
        for length in np.unique(lengths):
            same = np.flatnonzero(lengths == length)
            yield from ((part, length) for part in np.split(same, range(BATCH, len(same), BATCH)))

    def _with_added(self, hook, strings, added):
        hooks = [(hook, lambda values, hook: values + added)]
        return self.backend.module.run_with_hooks(
            self.tokens[strings, : added.shape[1]], fwd_hooks=hooks
        )


def with_plain_loop(model, language, strings):
    with examinee(model, language, strings, Computed()) as found:
        tests = applicable(found, ("nonzero", "depth"), METHODS)
        return effects_of(found, None, None, tests, rerun_with=PlainLoop)


def measure() -> list[Row]:
    language = cl.language("shuffle2")
    model, strings = cl.train(language, seed=0), language.sample(10_000, seed=0)
    ours_s, ours = timed(lambda: cl.intervene(model, language, strings), repeats=5)
    theirs_s, theirs = timed(lambda: with_plain_loop(model, language, strings), repeats=3)
    gap = (ours["effect"] - theirs["effect"]).abs().max()
    note = (
        "Both sides choose, fit and score the edits with our code, and differ in how they run "
        f"them. The accuracy is the mean effect, and no effect differs by more than {gap:.3f}."
    )
    against = "`run_with_hooks` on batches of one length"
    means = ours["effect"].mean(), theirs["effect"].mean()
    return [Row("All causal tests, Shuffle-2", against, ours_s, theirs_s, *means, 10, 30, note)]
