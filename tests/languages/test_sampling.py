import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare

import counterlens as cl
from counterlens.languages.factors import factors
from counterlens.languages.members import Members
from counterlens.languages.nested import NestedGrammar

SAMPLERS = ["uniform", "deep", "nested"]


def crosses(string):
    while (shorter := string.replace("()", "").replace("[]", "")) != string:
        string = shorter
    return bool(string)


def greatest_depths(language, strings):
    corpus = language.encode(strings)
    return np.maximum.reduceat(language.trace(corpus).counters.max(axis=1), corpus.starts)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_are_seeded_distinct_members_in_range(shuffle2, sampler):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (
        shuffle2.sample(200, min_len=7, max_len=21, seed=seed, sampler=sampler)
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert len(set(first)) == 200
    assert all(8 <= len(string) <= 20 and shuffle2.accepts(string) for string in first)
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_lengths_share_the_sample_evenly_as_far_as_they_can(dyck1):
    lengths = Counter(map(len, dyck1.sample(10_000)))
    assert [lengths[length] for length in range(2, 16, 2)] == [1, 2, 5, 14, 42, 132, 429]
    assert {lengths[length] for length in range(16, 52, 2)} == {520, 521}


@pytest.mark.parametrize(("name", "length", "members"), [("shuffle2", 6, 70), ("dyck1", 10, 42)])
def test_members_of_one_length_are_equally_likely(name, length, members):
    spec = cl.language(name).spec
    sampler = Members(spec.alphabet, factors(spec), length)
    drawn = Counter(sampler.draw(np.full(20_000, length), np.random.default_rng(0)).strings())
    assert len(drawn) == members
    assert chisquare(list(drawn.values())).pvalue > 0.001


def test_brackets_cross_unless_the_sampler_is_nested(shuffle2):
    assert np.mean([crosses(string) for string in shuffle2.sample(1000)]) > 0.8
    assert not any(map(crosses, shuffle2.sample(1000, sampler="nested")))


def test_the_nested_sampler_draws_as_the_grammar_does(shuffle2):
    rng = random.Random(0)

    def derive():
        form = "S"
        while "S" in form and len(form) - form.count("S") <= 6:
            form = form.replace("S", rng.choice(["(S)", "[S]", "SS", ""]), 1)
        return form

    derived = Counter(s for s in (derive() for _ in range(40_000)) if 4 <= len(s) <= 6)
    grammar = NestedGrammar(shuffle2.alphabet, [(0, 1), (2, 3)], 4, 6)
    drawn = Counter(grammar.draw(20_000, np.random.default_rng(0)).strings())
    assert len(drawn) == 2 * 2**2 + 5 * 2**3 and set(derived) <= set(drawn)
    assert chi2_contingency([[drawn[s], derived[s]] for s in drawn]).pvalue > 0.001


@pytest.mark.parametrize("name", ["dyck1", "shuffle2", "shuffle6"])
def test_the_deep_sampler_balances_depths(name):
    language = cl.language(name)
    deep = np.bincount(greatest_depths(language, language.sample(2000, sampler="deep")))
    assert np.mean(greatest_depths(language, language.sample(2000)) > 15) < 0.01
    assert deep[2:20].min() >= 0.9 * deep.max()


def test_the_deep_sampler_favours_no_counter():
    language = cl.language("shuffle4")
    trace = language.trace(language.encode(language.sample(4000, sampler="deep")))
    assert np.ptp(trace.counters.mean(axis=0)) < 0.15 * trace.counters.mean()


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_longest_strings(shuffle2, sampler):
    strings = shuffle2.sample(2, min_len=1000, max_len=1000, sampler=sampler)
    assert all(len(string) == 1000 and shuffle2.accepts(string) for string in strings)


@pytest.mark.parametrize(
    ("name", "count", "options", "message"),
    [
        ("dyck1", 100, {"max_len": 6}, "dyck1 has only 8 members of length 2 to 6"),
        ("dyck1", 1, {"min_len": 3, "max_len": 3}, "no member of length 3 to 3"),
        ("shuffle2", 11, {"max_len": 4, "sampler": "nested"}, "only 10 nested members"),
        ("anbn", 26, {}, "only 25 members"),
        ("anbn", 5, {"sampler": "nested"}, "needs pairs of brackets"),
        ("dyck1", 5, {"sampler": "depe"}, "did you mean 'deep'"),
        ("dyck1", 5, {"min_len": 8, "max_len": 4}, "min_len=8 and max_len=4"),
        ("dyck1", 5, {"max_len": 2049}, "2,048"),
        ("dyck1", 0, {}, "cannot sample 0"),
        ("dyck1", 10**7, {}, "2,000,000"),
        ("dyck1", 1e4, {}, "count=10000.0 must be a whole number"),
        ("dyck1", 5, {"max_len": "50"}, "max_len='50' must be a whole number"),
        ("dyck1", 5, {"seed": -1}, "seed=-1 must be a whole number"),
    ],
)
def test_impossible_requests_are_refused(name, count, options, message):
    with pytest.raises(cl.InputError, match=message):
        cl.language(name).sample(count, **options)


def test_mistakes_change_one_token_of_about_half_the_strings(shuffle2):
    corpus = shuffle2.encode(shuffle2.sample(1000))
    damaged = shuffle2.with_mistakes(corpus, np.random.default_rng(0))
    changes = np.add.reduceat((damaged.symbols != corpus.symbols).astype(int), corpus.starts)
    assert changes.max() == 1 and 0.45 < changes.mean() < 0.55
