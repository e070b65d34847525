"""The three samplers of distinct members: uniform, deep and nested."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from counterlens.exceptions import InputError, suggest
from counterlens.languages import limits
from counterlens.languages.corpus import encode
from counterlens.languages.factors import bracket_pairs, factors
from counterlens.languages.machine import Machine
from counterlens.languages.members import Members
from counterlens.languages.nested import NestedGrammar

Sampler = Literal["uniform", "deep", "nested"]
Rng = np.random.Generator
# From a mild lean towards depth to little else, in units of 1 / max_len.
_TILTS = (0.5, 1, 1.5, 2, 3, 4, 5, 7, 10, 15)


def _check_whole(**numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int | np.integer) or number < 0:
            raise InputError(f"{name}={number!r} must be a whole number")


def count_members(machine: Machine, min_len: int, max_len: int, sampler: Sampler) -> float:
    _check_whole(min_len=min_len, max_len=max_len)
    if not 1 <= min_len <= max_len <= limits.MAX_LENGTH:
        raise InputError(
            f"min_len={min_len} and max_len={max_len} must satisfy "
            f"1 <= min_len <= max_len <= {limits.MAX_LENGTH:,}, the limit"
        )
    if sampler not in _SAMPLERS:
        raise InputError(f"there is no sampler {sampler!r}; {suggest(sampler, _SAMPLERS)}")
    if sampler == "nested":
        return _grammar(machine, min_len, max_len).counts.sum()
    return Members(machine.spec.alphabet, factors(machine.spec), max_len).counts[min_len:].sum()


def sample(
    machine: Machine, count: int, min_len: int, max_len: int, sampler: Sampler, seed: int | Rng
) -> list[str]:
    _check_whole(count=count, seed=0 if isinstance(seed, Rng) else seed)
    available = count_members(machine, min_len, max_len, sampler)
    if not 0 < count <= limits.MAX_STRINGS or count * (min_len + max_len) > 2 * limits.MAX_TOKENS:
        raise InputError(
            f"cannot sample {count:,} strings of length up to {max_len:,}: the limits are 1 to "
            f"{limits.MAX_STRINGS:,} strings and {limits.MAX_TOKENS:,} tokens"
        )
    if count > available:
        kind = "nested " if sampler == "nested" else ""
        has = f"only {available:,.0f} {kind}members" if available else f"no {kind}member"
        raise InputError(
            f"cannot sample {count:,} distinct strings: {machine.spec.name} has {has} of length "
            f"{min_len} to {max_len}; ask for {'fewer, or for ' if available else ''}other lengths"
        )
    rng = np.random.default_rng(seed)
    strings = _SAMPLERS[sampler](machine, count, min_len, max_len, rng)
    return [strings[index] for index in rng.permutation(count).tolist()]


def _uniform(machine: Machine, count: int, min_len: int, max_len: int, rng: Rng) -> list[str]:
    """As many of each length as the language allows; within a length, all members alike."""
    members = Members(machine.spec.alphabet, factors(machine.spec), max_len)
    lengths = np.arange(min_len, max_len + 1)
    supply = members.counts[min_len:]
    quotas = _share_evenly(count, supply, rng)
    found: list[dict[str, None]] = [{} for _ in lengths]
    have = np.zeros_like(quotas)
    while (have < quotas).any():
        draws = _draws_for(have, quotas, supply)
        drawn = members.draw(np.repeat(lengths, draws), rng).strings()
        for index, end in enumerate(np.cumsum(draws).tolist()):
            found[index].update(dict.fromkeys(drawn[end - draws[index] : end]))
        have = np.array([len(strings) for strings in found])
    return [s for strings, quota in zip(found, quotas, strict=True) for s in list(strings)[:quota]]


def _draws_for(have: np.ndarray, quotas: np.ndarray, supply: np.ndarray) -> np.ndarray:
    """Enough draws to fill each quota despite repeats, as in the coupon collector's problem."""
    missing = np.maximum(quotas - have, 0)
    expected = supply * np.log1p(missing / (supply - quotas + 0.05))
    margin = 3 * np.sqrt(np.maximum(expected - missing, 0))
    return np.maximum(np.rint(expected + margin).astype(np.int64), missing)


def _deep(machine: Machine, count: int, min_len: int, max_len: int, rng: Rng) -> list[str]:
    """As many of each greatest depth as can be had, from walks that lean ever more to depth."""
    pool = _uniform(machine, count, min_len, max_len, rng)
    lengths = np.sort(encode(machine.spec.alphabet, pool).lengths)
    longest = np.repeat(lengths[3 * len(lengths) // 4 :], 2)  # only long strings can be deep
    step = max(abs(step) for rule in machine.spec.rule for step in (1, *rule.add.values()))
    every = factors(machine.spec)
    for last in {factor.spec.model_dump_json(): factor for factor in every}.values():
        others = [factor for factor in every if factor is not last]
        members = Members(machine.spec.alphabet, [*others, last], max_len)
        for tilt in _TILTS:
            pool += members.draw_deep(longest, tilt / (max_len * step), rng).strings()
    pool = list(dict.fromkeys(pool))
    corpus = encode(machine.spec.alphabet, pool)
    depths = corpus.max_depths(machine.run(corpus).counters)
    _, group, supply = np.unique(depths, return_inverse=True, return_counts=True)
    quotas = _share_evenly(count, supply.astype(float), rng)
    chosen = (
        rng.choice(np.flatnonzero(group == index), quota, replace=False)
        for index, quota in enumerate(quotas)
    )
    return [pool[index] for indices in chosen for index in indices]


def _nested(machine: Machine, count: int, min_len: int, max_len: int, rng: Rng) -> list[str]:
    """The first distinct strings that the grammar gives, as the paper's corpora were made."""
    grammar = _grammar(machine, min_len, max_len)
    found: dict[str, None] = {}
    for _ in range(100):
        found.update(dict.fromkeys(grammar.draw(max(count, 2000), rng).strings()))
        if len(found) >= count:
            return list(found)[:count]
    raise InputError(
        f"the nested grammar gave only {len(found):,} distinct strings of length {min_len} to "
        f"{max_len}, as the rest are very unlikely; ask for fewer or longer ones"
    )


def _grammar(machine: Machine, min_len: int, max_len: int) -> NestedGrammar:
    if (pairs := bracket_pairs(machine.spec)) is None:
        raise InputError(
            f"the nested sampler needs pairs of brackets, as in dyck1 and shuffle<k>, and "
            f"{machine.spec.name} is another kind of machine; use the uniform sampler"
        )
    return NestedGrammar(machine.spec.alphabet, pairs, min_len, max_len)


def _share_evenly(
    total: int, supply: Float[np.ndarray, " group"], rng: Rng
) -> Int[np.ndarray, " group"]:
    """Equal shares of `total`, except that a group gives no more than it has."""
    room = np.minimum(supply, total).astype(np.int64)
    shares = np.zeros_like(room)
    while left := total - shares.sum():
        open_groups = np.flatnonzero(shares < room)
        if left < len(open_groups):
            open_groups = rng.choice(open_groups, left, replace=False)
        shares[open_groups] = np.minimum(shares + left // len(open_groups), room)[open_groups]
    return shares


_SAMPLERS: dict[str, Callable[[Machine, int, int, int, Rng], list[str]]] = {
    "uniform": _uniform,
    "deep": _deep,
    "nested": _nested,
}
