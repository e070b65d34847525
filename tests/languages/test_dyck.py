"""Dyck-k, bounded or not, against a real stack."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from languages.plain_machine import every_string
from languages.plain_stack import stack_after
from scipy.stats import chi2_contingency, chisquare

import counterlens as cl
from counterlens.languages.dyck_members import DyckMembers
from counterlens.languages.nested import NestedGrammar

SAMPLERS = ["uniform", "deep", "nested"]
SMALL = [
    ("dyck2", None, 6),
    ("dyck3", None, 4),
    ("dyck-2-1", 1, 6),
    ("dyck-2-2", 2, 6),
    ("dyck-1-1", 1, 8),
    ("dyck-1-3", 3, 10),
    ("dyck-2-999999999999", None, 4),
]


def check_labels(language, bound, strings):
    alphabet = language.alphabet
    trace = language.trace(language.encode(strings), where=None)
    prefixes = [string[: end + 1] for string in strings for end in range(len(string))]
    stacks = [stack_after(prefix, alphabet, bound) for prefix in prefixes]
    assert trace.legal.tolist() == [stack is not None for stack in stacks]
    assert trace.states.tolist() == [int(stack is None) for stack in stacks]
    assert language.accepting(trace).tolist() == [stack == [] for stack in stacks]
    assert language.statuses(trace).tolist() == [2 if s is None else int(s != []) for s in stacks]
    assert trace.counters[:, 0].tolist() == [
        sum(1 if symbol in alphabet[::2] else -1 for symbol in prefix) for prefix in prefixes
    ]
    assert language.allowed(trace).tolist() == [
        [stack_after((*prefix, symbol), alphabet, bound) is not None for symbol in alphabet]
        for prefix in prefixes
    ]
    if len(alphabet) == 2:
        assert trace.top is trace.distance is language.stack_pairs is None
        return
    cases = list(zip(prefixes, stacks, strict=True))
    assert trace.top.tolist() == [alphabet[::2].index(p[s[-1]]) if s else -1 for p, s in cases]
    assert trace.distance.tolist() == [len(p) - 1 - s[-1] if s else -1 for p, s in cases]


@pytest.mark.parametrize(("name", "bound", "max_len"), SMALL)
def test_every_short_string_is_labelled_as_a_stack_labels_it(name, bound, max_len):
    language = cl.language(name)
    strings = list(every_string(language.alphabet, max_len))
    random.Random(0).shuffle(strings)
    check_labels(language, bound, strings)


@pytest.mark.parametrize(("name", "bound"), [("dyck8", None), ("dyck64", None), ("dyck-3-4", 4)])
def test_long_strings_and_near_misses_are_labelled_as_a_stack_labels_them(name, bound):
    language = cl.language(name)
    members = language.encode(language.sample(16, max_len=40))
    mixed = language.with_near_misses(members, np.random.default_rng(0))
    check_labels(language, bound, mixed.strings())


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("name", "bound", "max_len"), SMALL)
def test_a_sampler_can_give_every_member_and_no_more(name, bound, max_len, sampler):
    language = cl.language(name)
    strings = every_string(language.alphabet, max_len)
    members = ["".join(s) for s in strings if stack_after(s, language.alphabet, bound) == []]
    assert sorted(language.sample_up_to(max_len=max_len, sampler=sampler)) == sorted(members)
    with pytest.raises(cl.InputError, match=f"only {len(members)} "):
        language.sample(len(members) + 1, max_len=max_len, sampler=sampler)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("pairs", "bound"), [(64, None), (64, 2), (2, 1), (1, 300)])
def test_many_kinds_and_long_strings(pairs, bound, sampler):
    language = cl.language(f"dyck-{pairs}-{bound}" if bound else f"dyck{pairs}")
    strings = language.sample(4, min_len=1000, max_len=1000, sampler=sampler)
    assert {len(string) for string in strings} == {1000}
    assert all(stack_after(string, language.alphabet, bound) == [] for string in strings)
    assert set("".join(strings)) == set(language.alphabet)


def test_members_are_counted_exactly():
    counts = DyckMembers(cl.language("dyck3").spec, 18).counts
    assert counts[::2].tolist() == [math.comb(2 * n, n) // (n + 1) * 3**n for n in range(10)]
    assert not counts[1::2].any()


@pytest.mark.parametrize(("name", "length", "members"), [("dyck2", 6, 40), ("dyck-2-2", 8, 128)])
def test_members_of_one_length_are_equally_likely(name, length, members):
    sampler = DyckMembers(cl.language(name).spec, length)
    drawn = Counter(sampler.draw(np.full(20_000, length), np.random.default_rng(0)).strings())
    assert len(drawn) == members
    assert chisquare(list(drawn.values())).pvalue > 0.001


def test_a_bounded_nested_draw_is_the_grammars_given_the_bound():
    def draw(bound, count):
        grammar = NestedGrammar(("(", ")"), [(0, 1)], 4, 10, bound)
        return grammar.draw(count, np.random.default_rng(count)).strings()

    kept = Counter(s for s in draw(None, 60_000) if stack_after(s, "()", 3) == [])
    drawn = Counter(draw(3, 40_000))
    assert set(drawn) == set(kept)
    assert chi2_contingency([[drawn[s], kept[s]] for s in drawn]).pvalue > 0.001


@pytest.mark.parametrize("name", ["dyck-1-1", "dyck-1-2", "dyck-2-3"])
def test_the_nested_sampler_fills_a_large_request_under_a_low_bound(name):
    strings = cl.language(name).sample_up_to(3000, sampler="nested")
    assert len(set(strings)) == (25 if name == "dyck-1-1" else 3000)


@pytest.mark.parametrize(("name", "deepest"), [("dyck2", 19), ("dyck-2-3", 3), ("dyck-8-10", 10)])
def test_the_deep_sampler_balances_depths(name, deepest):
    language = cl.language(name)
    trace = language.trace(language.encode(language.sample(2000, sampler="deep")))
    depths = np.bincount(trace.corpus.max_depths(trace.counters))
    assert len(depths) > deepest and depths[1 : deepest + 1].min() >= 0.9 * depths.max()


@pytest.mark.parametrize(
    ("string", "fault"),
    [
        ("()]", r"'\]' at position 3 closes nothing"),
        ("([[]]]", r"'\]' at position 6 does not close the '\(' at position 1"),
        ("[[[[", r"'\[' at position 4 goes deeper than 3"),
    ],
)
def test_an_illegal_string_is_told_why(string, fault):
    with pytest.raises(cl.InputError, match=f"{fault} in dyck-2-3"):
        cl.language("dyck-2-3").counters(string)


def test_the_empty_string_is_a_member_without_labels():
    dyck2 = cl.language("dyck2")
    assert dyck2.accepts("") and dyck2.status("") == ""
    assert dyck2.counters("").shape == (0, 1) and dyck2.next_tokens("").shape == (0, 4)


@pytest.mark.parametrize(
    ("name", "reason"), [("dyck2", "needs a stack"), ("dyck-1-3", "bounds the depth at 3")]
)
def test_tracr_says_why_it_cannot_compile_these(name, reason):
    with pytest.raises(cl.InputError, match=reason):
        cl.compile_tracr(cl.language(name))
