from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from languages.plain_machine import as_language, every_string, machines, status
from languages.plain_stack import stack_after

import counterlens as cl


def mix(name, count=1000, seed=0):
    language = cl.language(name)
    members = language.sample_up_to(count)
    corpus = language.encode(members).select(np.arange(count) % len(members))
    mixed = language.with_near_misses(corpus, np.random.default_rng(seed))
    return list(zip(corpus.strings(), mixed.strings(), strict=True))


def kind(member, edited):
    if len(member) != len(edited):
        shorter, longer = sorted([member, edited], key=len)
        assert shorter in {longer[:i] + longer[i + 1 :] for i in range(len(longer))}
        return "dropped" if shorter == edited else "added"
    changes = sum(map(str.__ne__, member, edited))
    if sorted(member) == sorted(edited):
        return "swapped" if changes == 2 else "shuffled"
    assert changes == 1
    return "changed"


@pytest.mark.parametrize("name", ["dyck1", "dyck2", "dyck-1-3", "shuffle2", "anbn", "boolean3"])
def test_half_become_near_misses_that_no_shortcut_finds(name):
    pairs, language = mix(name), cl.language(name)
    spoilt = [(member, edited) for member, edited in pairs if edited != member]
    assert len(spoilt) == 500
    assert not any(language.accepts(edited) for _, edited in spoilt[:100])
    kinds = Counter(kind(*pair) for pair in spoilt)
    assert len(kinds) == 5 and kinds["shuffled"] < 75 and kinds["swapped"] > 200
    # Parity, the end tokens and the totals, even together, pass these as they pass their members.
    hidden = [m for m, e in spoilt if sorted(m) == sorted(e) and (m[0], m[-1]) == (e[0], e[-1])]
    assert len(hidden) > 175


def test_length_tells_nothing_but_by_its_parity():
    spoilt = defaultdict(list)
    for member, edited in mix("dyck1", 8000):
        spoilt[len(edited)].append(edited != member)
    shares = [np.mean(spoilt[length]) for length in range(16, 52, 2)]
    assert min(shares) > 0.35 and max(shares) < 0.55 and max(spoilt) == 50


def test_brackets_cross_in_dyck():
    spoilt = [edited for member, edited in mix("dyck2", 400) if edited != member]
    assert all(stack_after(edited, "()[]") != [] for edited in spoilt)
    assert np.mean(list(map(cl.language("shuffle2").accepts, spoilt))) > 0.2


def test_the_seed_decides():
    assert mix("dyck2", 50, seed=1) == mix("dyck2", 50, seed=1) != mix("dyck2", 50, seed=2)


def test_strings_of_one_token_stay_one_token():
    language = cl.language("boolean3")
    mixed = language.with_near_misses(language.encode(["0", "1"] * 20), np.random.default_rng(0))
    assert set(mixed.lengths) == {1} and sum(s in "~+>" for s in mixed.strings()) == 20


def test_a_language_of_every_string_has_none():
    rules = {"accept": [{}], "rule": [{"read": ["a", "b"]}]}
    language = as_language({"name": "all", "alphabet": ["a", "b"], "counters": ["n"], **rules})
    with pytest.raises(cl.InputError, match="still a member of all"):
        language.with_near_misses(language.encode(["ab", "b"]), np.random.default_rng(0))


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(described=machines())
def test_any_machines_edited_strings_are_not_members(described):
    language = as_language(described)
    every = list(every_string(language.alphabet, 4))
    if not (members := [string for string in every if status(described, string) == "T"]):
        return
    corpus = language.encode(members * 4)
    try:
        mixed = language.with_near_misses(corpus, np.random.default_rng(0))
    except cl.InputError:
        assert len(members) == len([s for s in every if len(s) <= corpus.lengths.max()])
        return
    assert mixed.lengths.min() >= 1 and mixed.lengths.max() <= corpus.lengths.max()
    split = np.split(mixed.symbols, mixed.starts[1:])
    for member, symbols in zip(members * 4, split, strict=True):
        edited = tuple(language.alphabet[index] for index in symbols)
        assert (status(described, edited) == "T") == (edited == member)
