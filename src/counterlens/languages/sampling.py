"""The three samplers of distinct members: uniform, deep and nested."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from counterlens.exceptions import InputError, suggest
from counterlens.languages import limits
from counterlens.languages.arguments import whole_number
from counterlens.languages.corpus import Corpus, encode
from counterlens.languages.dyck_members import DyckMembers
from counterlens.languages.factors import bracket_pairs, factors
from counterlens.languages.machine import Machine
from counterlens.languages.members import Lengths, Members
from counterlens.languages.nested import NestedGrammar
from counterlens.languages.spec import DyckSpec, Spec
from counterlens.languages.stack import Stack

Sampler = Literal["uniform", "deep", "nested"]
Rng = np.random.Generator
# From a mild lean towards depth to little else, in units of 1 / max_len.
_TILTS = (0.5, 1, 1.5, 2, 3, 4, 5, 7, 10, 15)
_SHALLOW = 4  # Dyck-k is also drawn under each bound up to this one


def generator(seed: int | Rng, name: str) -> Rng:
    return seed if isinstance(seed, Rng) else np.random.default_rng(whole_number(name, seed))


def count_members(spec: Spec, min_len: int, max_len: int, sampler: Sampler) -> float:
    """How many strings of these lengths the sampler can give."""
    min_len, max_len = whole_number("min_len", min_len), whole_number("max_len", max_len)
    if not 1 <= min_len <= max_len <= limits.MAX_LENGTH:
        raise InputError(
            f"min_len={min_len} and max_len={max_len} must satisfy "
            f"1 <= min_len <= max_len <= {limits.MAX_LENGTH:,}, the limit"
        )
    if not isinstance(sampler, str) or sampler not in _SAMPLERS:
        raise InputError(f"there is no sampler {sampler!r}; {suggest(sampler, _SAMPLERS)}")
    members = _members(_nested_part(spec) if sampler == "nested" else spec, max_len)
    return members.counts[min_len:].sum()


def sample(
    spec: Spec, count: int, min_len: int, max_len: int, sampler: Sampler, seed: int | Rng
) -> list[str]:
    count = whole_number("count", count)
    rng = generator(seed, "seed")
    available = count_members(spec, min_len, max_len, sampler)
    min_len, max_len = int(min_len), int(max_len)  # a small numpy integer would overflow
    if not 0 < count <= limits.MAX_STRINGS or count * (min_len + max_len) > 2 * limits.MAX_TOKENS:
        raise InputError(
            f"cannot sample {count:,} strings of length up to {max_len:,}: the limits are 1 to "
            f"{limits.MAX_STRINGS:,} strings and {limits.MAX_TOKENS:,} tokens"
        )
    if count > available:
        kind = "nested " if sampler == "nested" else ""
        has = f"only {available:,.0f} {kind}members" if available else f"no {kind}member"
        raise InputError(
            f"cannot sample {count:,} distinct strings: {spec.name} has {has} of length "
            f"{min_len} to {max_len}; ask for {'fewer, or for ' if available else ''}other lengths"
        )
    strings = _SAMPLERS[sampler](spec, count, min_len, max_len, rng)
    return [strings[index] for index in rng.permutation(count).tolist()]


def _members(spec: Spec, max_len: int) -> Members | DyckMembers:
    if isinstance(spec, DyckSpec):
        return DyckMembers(spec, max_len)
    return Members(spec.alphabet, factors(spec), max_len)


def _uniform(spec: Spec, count: int, min_len: int, max_len: int, rng: Rng) -> list[str]:
    """As many of each length as the language allows; within a length, all members alike."""
    members = _members(spec, max_len)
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


def _deep(spec: Spec, count: int, min_len: int, max_len: int, rng: Rng) -> list[str]:
    """As many of each greatest depth as can be had, from walks that lean ever more to depth."""
    pool = _uniform(spec, count, min_len, max_len, rng)
    lengths = np.sort(encode(spec.alphabet, pool).lengths)
    for drawn in _leaning_draws(spec, lengths, max_len, rng):
        pool += drawn.strings()
    pool = list(dict.fromkeys(pool))
    corpus = encode(spec.alphabet, pool)
    machine = Stack(spec) if isinstance(spec, DyckSpec) else Machine(spec)
    depths = corpus.max_depths(machine.run(corpus).counters)
    _, group, supply = np.unique(depths, return_inverse=True, return_counts=True)
    quotas = _share_evenly(count, supply.astype(float), rng)
    chosen = (
        rng.choice(np.flatnonzero(group == index), quota, replace=False)
        for index, quota in enumerate(quotas)
    )
    return [pool[index] for indices in chosen for index in indices]


def _leaning_draws(spec: Spec, lengths: Lengths, max_len: int, rng: Rng) -> Iterator[Corpus]:
    """Members at the depths that a uniform sample of these sorted lengths seldom reaches."""
    longest = np.repeat(lengths[3 * len(lengths) // 4 :], 2)  # only long strings can be deep
    if isinstance(spec, DyckSpec):
        for tilt in _TILTS:
            yield DyckMembers(spec, max_len, tilt / max_len).draw(longest, rng)
        # Under a low bound nearly every member reaches it, and the shallow ones are the rare ones.
        for bound in range(1, min(spec.max_depth or max_len, _SHALLOW + 1)):
            shallow = spec.model_copy(update={"max_depth": bound})
            yield DyckMembers(shallow, max_len).draw(lengths, rng)
        return
    step = max(abs(step) for rule in spec.rule for step in (1, *rule.add.values()))
    every = factors(spec)
    for last in {factor.spec.model_dump_json(): factor for factor in every}.values():
        others = [factor for factor in every if factor is not last]
        members = Members(spec.alphabet, [*others, last], max_len)
        for tilt in _TILTS:
            yield members.draw_deep(longest, tilt / (max_len * step), rng)


def _nested(spec: Spec, count: int, min_len: int, max_len: int, rng: Rng) -> list[str]:
    """The first distinct strings that the grammar gives, as the paper's corpora were made."""
    nested = _nested_part(spec)
    pairs = [(spec.alphabet.index(a), spec.alphabet.index(b)) for a, b in nested.brackets]
    grammar = NestedGrammar(spec.alphabet, pairs, min_len, max_len, nested.max_depth)
    found: dict[str, None] = {}
    for _ in range(100):
        found.update(dict.fromkeys(grammar.draw(max(count, 2000), rng).strings()))
        if len(found) >= count:
            return list(found)[:count]
        if grammar.is_bounded:
            # Long strings are then so rare that draws cannot be spent on lengths that are used up.
            have = np.bincount(encode(spec.alphabet, list(found)).lengths, minlength=max_len + 1)
            used_up = (have > 0) & (have == DyckMembers(nested, max_len).counts)
            grammar.stop_drawing(np.flatnonzero(used_up))
    raise InputError(
        f"the nested grammar gave only {len(found):,} distinct strings of length {min_len} to "
        f"{max_len}, as the rest are very unlikely; ask for fewer or longer ones"
    )


def _nested_part(spec: Spec) -> DyckSpec:
    """The members in which no brackets cross: those of Shuffle-k are Dyck-k."""
    if isinstance(spec, DyckSpec):
        return spec
    if (pairs := bracket_pairs(spec)) is None:
        raise InputError(
            f"the nested sampler needs pairs of brackets, as in dyck<k> and shuffle<k>, and "
            f"{spec.name} is another kind of machine; use the uniform sampler"
        )
    brackets = tuple((spec.alphabet[opening], spec.alphabet[closing]) for opening, closing in pairs)
    return DyckSpec(name=spec.name, brackets=brackets)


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


_SAMPLERS: dict[str, Callable[[Spec, int, int, int, Rng], list[str]]] = {
    "uniform": _uniform,
    "deep": _deep,
    "nested": _nested,
}
