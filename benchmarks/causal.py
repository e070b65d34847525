"""Every causal test on the default Shuffle-2 model, against a plain loop making the same edits."""

import numpy as np
import torch
from harness import Row, timed

import counterlens as cl
from counterlens.analysis.causal.intervene import run_trials
from counterlens.options import InterveneOptions
from counterlens.subjects.subject import bind

BATCH = 128


class PlainLoop:
    """`run_with_hooks` from the tokens of whole strings, padded to the longest."""

    def __init__(self, reader, corpus, hooks):
        self.reader, self.corpus = reader, corpus
        self.tokens = reader.tokens(corpus.padded(corpus.symbols, len(corpus.alphabet)))

    def run(self, hook, strings, deltas):
        def add(values, hook):
            return values + deltas

        logits = self.reader.model.run_with_hooks(self.tokens[strings], fwd_hooks=[(hook, add)])
        return self.reader.decode(logits).numpy()

    def at_rows(self, hook, rows, deltas):
        answers = []
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            site = np.arange(len(batch)), self.corpus.positions[batch]
            added = torch.zeros(len(batch), self.tokens.shape[1], deltas.shape[1])
            added[site] = deltas[start : start + BATCH]
            answers.append(self.run(hook, self.corpus.owners[batch], added)[site])
        return np.concatenate(answers)

    def everywhere(self, hook, deltas):
        corpus, answers = self.corpus, []
        batches = np.split(np.arange(len(corpus)), range(BATCH, len(corpus), BATCH))
        for edit in deltas:
            added = torch.from_numpy(corpus.padded(edit.numpy(), 0))
            grid = np.concatenate([self.run(hook, batch, added[batch]) for batch in batches])
            answers.append(grid[corpus.owners, corpus.positions])
        return np.stack(answers)


def measure() -> list[Row]:
    language = cl.language("shuffle2")
    model, strings = cl.train(language, seed=0), language.sample(10_000, seed=0)

    def plainly():
        with bind(model, language) as reader:
            return run_trials(reader, strings, InterveneOptions(), PlainLoop)

    ours_s, ours = timed(lambda: cl.intervene(model, language, strings), repeats=3)
    theirs_s, theirs = timed(plainly)
    gap = (ours["effect"] - theirs["effect"]).abs().max()
    return [
        Row(
            work="All causal tests, Shuffle-2",
            against="run_with_hooks on padded batches",
            ours_s=ours_s,
            theirs_s=theirs_s,
            ours_accuracy=ours["effect"].mean(),
            theirs_accuracy=theirs["effect"].mean(),
            floor=10,
            goal=30,
            note="Both sides fit and score alike and skip edits of size zero. The accuracy is the "
            f"mean effect; no effect differs by more than {gap:.3f}.",
        )
    ]
