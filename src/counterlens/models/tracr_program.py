"""The RASP program for a shuffle of Dyck-1s, and Tracr's compilation of it. Importing loads JAX.

This is the program of the paper's Appendix B, rewritten because Tracr cannot multiply an average
by the position. Each pair of brackets runs its own copy.
"""

import math
from collections.abc import Callable
from typing import Any

import haiku
import jax
import numpy as np
from tracr.compiler import compiling
from tracr.compiler.assemble import AssembledTransformerModel
from tracr.rasp import rasp
from tracr.transformer.model import Transformer

from counterlens.languages.machine import STATUS_NAMES

BELOW_ZERO = -1  # all negative balances share one coordinate, which halves the one-hot
# Tracr makes the one-hot by subtracting numbers near exactness x balance. Past this length they
# outgrow float32's whole numbers, so one more layer shrinks the balance first.
LONGEST_UNSHRUNK = 127
SHRINK = 256


def token(symbol: int) -> str:
    return f"symbol{symbol:03}"


def variable(name: str, counter: int) -> str:
    """Tracr sorts coordinates by name, so names that differ early fix their order."""
    return f"pair{counter:02}.{name}"


def compile_program(pairs: list[tuple[int, int]], max_len: int) -> AssembledTransformerModel:
    # Counts are read off 1 / (n + 1), whose values come as close as 1 / (L (L + 1)). A power of
    # two scales them without rounding.
    exactness = 2 ** math.ceil(math.log2(2 * max_len * (max_len + 1)))
    with jax.default_device(jax.devices("cpu")[0]), haiku.intercept_methods(_by_shape_alone):
        return compiling.compile_rasp_to_model(
            program(pairs, max_len),
            vocab={token(symbol) for pair in pairs for symbol in pair},
            max_seq_len=max(max_len, 2),  # Tracr initialises its model on three positions
            causal=True,
            mlp_exactness=exactness,
        )


def _by_shape_alone(method: Callable, args: Any, keywords: Any, context: Any) -> Any:
    """Tracr finds its weights' shapes by running a random model, and then zeroes them. Tracing
    that run gives the same shapes, and spares the seconds that XLA takes to compile it."""
    if not isinstance(context.module, Transformer) or context.method_name != "__call__":
        return method(*args, **keywords)
    with haiku.custom_creator(lambda _next, shape, dtype, _init, _context: np.zeros(shape, dtype)):
        shapes = jax.eval_shape(lambda: method(*args, **keywords))
    return jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes)


def program(pairs: list[tuple[int, int]], max_len: int) -> rasp.SOp:
    """T, P or F at each token: the worst of the pairs' own statuses."""
    shrink = SHRINK if max_len > LONGEST_UNSHRUNK else 1
    statuses = [_pair_status(counter, *pair, shrink) for counter, pair in enumerate(pairs)]
    merges = 0
    while len(statuses) > 1:  # taken in turn, they form a tree of the least height
        first, second, *rest = statuses
        statuses = [*rest, rasp.SequenceMap(_worse, first, second).named(f"worst{merges:02}")]
        merges += 1
    return statuses[0]


def _pair_status(counter: int, opening: int, closing: int, shrink: int) -> rasp.SOp:
    def named(name: str, operation: rasp.SOp) -> rasp.SOp:
        return operation.named(variable(name, counter))

    def mapped(name: str, function: object, inner: rasp.SOp) -> rasp.SOp:
        # Tracr would fuse a chain of maps, and the one-hot would never be written.
        return named(name, rasp.Map(function, inner, simplify=False))

    opens, closes = named("opens", _count(opening)), named("closes", _count(closing))
    balance = rasp.numerical(named("balance", rasp.LinearSequenceMap(opens, closes, 1, -1)))
    if shrink > 1:
        shrunk = rasp.LinearSequenceMap(balance, opens, 1 / shrink, 0)
        balance = rasp.numerical(named("shrunk", shrunk))
    depth = mapped("depth", lambda value: max(round(value * shrink), BELOW_ZERO), balance)
    empty = mapped("empty", lambda value: value == 0, depth)
    negative = rasp.numerical(mapped("negative", lambda value: int(value < 0), depth))
    prefix = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.TRUE)
    share = rasp.numerical(named("share_negative", rasp.Aggregate(prefix, negative, default=0)))
    broken = mapped("broken", lambda value: value > 0, share)
    return named("status", rasp.SequenceMap(_status, broken, empty))


def _count(symbol: int) -> rasp.SOp:
    """Occurrences so far: the model is causal, so the selector need not mention positions."""
    matches = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == token(symbol))
    return rasp.numerical(rasp.SelectorWidth(matches))


def _status(broken: bool, empty: bool) -> str:
    return "F" if broken else "T" if empty else "P"


def _worse(first: str, second: str) -> str:
    return max(first, second, key=STATUS_NAMES.index)
