"""Every causal test on the default Shuffle-2 model, against a plain loop making the same edits."""

import numpy as np
import torch
from harness import Row, timed

import counterlens as cl
from counterlens.analysis.causal.intervene import run_trials
from counterlens.options import InterveneOptions
from counterlens.subjects.resume import Resumer
from counterlens.subjects.subject import bind

BATCH = 128


class PlainLoop(Resumer):
    """`run_with_hooks` from the tokens of whole strings, padded to the longest."""

    def __init__(self, reader, corpus, hooks):
        super().__init__(reader, corpus, hooks)
        self.tokens = reader.tokens(corpus.padded(corpus.symbols, len(corpus.alphabet)))

    def run(self, hook, strings, deltas):
        def add(values, hook):
            return values + deltas

        tokens = self.tokens[strings, : deltas.shape[1]]
        logits = self.reader.model.run_with_hooks(tokens, fwd_hooks=[(hook, add)])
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
        corpus = self.corpus.select(np.unique(self.corpus.owners[: deltas.shape[1]]))
        answers = []
        batches = np.split(np.arange(len(corpus)), range(BATCH, len(corpus), BATCH))
        for edit in deltas:
            added = torch.from_numpy(corpus.padded(edit.numpy(), 0))
            grid = np.concatenate([self.run(hook, batch, added[batch]) for batch in batches])
            answers.append(grid[corpus.owners, corpus.positions])
        return np.stack(answers)


def run_timed(model, language, strings, runner):
    """The table, and the seconds of it that went on running edits."""
    seconds = []

    def clocked(method):
        def run(self, *args):
            taken, answers = timed(lambda: method(self, *args))
            seconds.append(taken)
            return answers

        return run

    class Clocked:
        def __init__(self, *args):
            self.runner = runner(*args)
            self.answers, self.activations = self.runner.answers, self.runner.activations

        at_rows = clocked(lambda self, *args: self.runner.at_rows(*args))
        everywhere = clocked(lambda self, *args: self.runner.everywhere(*args))

    with bind(model, language) as reader:
        return run_trials(reader, strings, InterveneOptions(), Clocked), sum(seconds)


def measure() -> list[Row]:
    language = cl.language("shuffle2")
    model, strings = cl.train(language, seed=0), language.sample(10_000, seed=0)
    ours_s, ours = timed(lambda: cl.intervene(model, language, strings), repeats=3)
    _, our_edits_s = run_timed(model, language, strings, Resumer)
    theirs_s, (theirs, their_edits_s) = timed(
        lambda: run_timed(model, language, strings, PlainLoop)
    )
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
            note="Both sides fit and score alike and skip edits of size zero; running the edits "
            f"alone is {their_edits_s / our_edits_s:.0f}x. The accuracy is the mean effect, and no "
            f"effect differs by more than {gap:.3f}.",
        )
    ]
