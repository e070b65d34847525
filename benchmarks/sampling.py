"""Sampling distinct members and labelling every token, against a plain Python loop."""

import random

from harness import Row, timed

import counterlens as cl
from counterlens.languages import walks

STRINGS, MAX_LEN = 10_000, 50


def plain_sample(pairs, rng):
    """A walk that closes when it must, so that only repeats are thrown away."""
    found = {}
    while len(found) < STRINGS:
        depths, tokens = [0] * len(pairs), []
        for left in range(2 * rng.randint(1, MAX_LEN // 2), 0, -1):
            moves = [(counter, -1) for counter, depth in enumerate(depths) if depth]
            if sum(depths) < left:
                moves += [(counter, 1) for counter in range(len(pairs))]
            counter, step = rng.choice(moves)
            depths[counter] += step
            tokens.append(pairs[counter][step < 0])
        found["".join(tokens)] = None
    return list(found)


def plain_label(pairs, strings):
    moves = {pair[i]: (counter, 1 - 2 * i) for counter, pair in enumerate(pairs) for i in (0, 1)}
    counters, allowed = [], []
    for string in strings:
        depths = [0] * len(pairs)
        for token in string:
            counter, step = moves[token]
            depths[counter] += step
            counters.append(depths.copy())
            allowed.append([step > 0 or depths[counter] > 0 for counter, step in moves.values()])
    return counters, allowed


def ours(name):
    walks._weigh.cache_clear()  # every repeat pays for its own tables
    walks._explore.cache_clear()
    language = cl.language(name)
    strings = language.sample(STRINGS, max_len=MAX_LEN)
    trace = language.trace(language.encode(strings))
    return strings, trace.counters, language.allowed(trace)


def row(name):
    pairs = cl.language(name).spec.counters
    ours_s, (strings, counters, allowed) = timed(lambda: ours(name), repeats=5)
    theirs_s, _ = timed(lambda: plain_label(pairs, plain_sample(pairs, random.Random(0))), 3)
    plain_counters, plain_allowed = plain_label(pairs, strings)
    agree = (counters == plain_counters).all(axis=1) & (allowed == plain_allowed).all(axis=1)
    return Row(
        work=f"Sampling and labelling, {STRINGS:,} {name} strings",
        against="a plain Python loop",
        ours_s=ours_s,
        theirs_s=theirs_s,
        ours_accuracy=float(agree.mean()),
        theirs_accuracy=1.0,
        note="accuracy is the share of tokens labelled as the loop labels them",
    )


def measure():
    return [row("dyck1"), row("shuffle2")]
