"""Any machine, against the oracle run on every short string."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from languages.plain_machine import as_language, every_string, follow, machines, status

import counterlens as cl
from counterlens.languages import machine
from counterlens.languages.dead_ends import find_dead_end

seeded = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("max_table", [0, 2**18], ids=["searching the rules", "by table"])
@seeded
@given(described=machines())
def test_labels_follow_the_rules(described, max_table, monkeypatch):
    monkeypatch.setattr(machine, "_MAX_TABLE", max_table)
    language = as_language(described)
    strings = list(every_string(language.alphabet, 4))
    trace = language.trace(language.encode(strings), where=None)
    prefixes = [string[: end + 1] for string in strings for end in range(len(string))]
    statuses = language.statuses(trace)
    assert ["TPF"[index] for index in statuses] == [status(described, p) for p in prefixes]
    assert language.allowed(trace).tolist() == [
        [follow(described, (*prefix, symbol)) is not None for symbol in language.alphabet]
        for prefix in prefixes
    ]
    assert [language.state_names[state] for state in trace.states[trace.legal]] == [
        reached[0] for prefix in prefixes if (reached := follow(described, prefix))
    ]
    assert trace.counters[trace.legal].tolist() == [
        list(reached[1].values()) for prefix in prefixes if (reached := follow(described, prefix))
    ]
    assert language.accepts("") == (status(described, ()) == "T")


@pytest.mark.parametrize("sampler", ["uniform", "deep"])
@seeded
@given(described=machines())
def test_a_sampler_can_give_every_member_and_no_more(described, sampler):
    language = as_language(described)
    members = [s for s in every_string(language.alphabet, 5) if status(described, s) == "T"]
    with pytest.raises(cl.InputError, match=f"only {len(members)} " if members else "no member"):
        language.sample(len(members) + 1, min_len=1, max_len=5, sampler=sampler)
    if members:
        drawn = language.sample(len(members), min_len=1, max_len=5, sampler=sampler)
        assert sorted(drawn) == sorted(language.encode(members).strings())


@seeded
@given(described=machines())
def test_long_samples_are_distinct_members(described):
    language = as_language(described)
    try:
        drawn = language.sample_up_to(30, min_len=12, max_len=16)
    except cl.InputError as error:
        assert "no member" in str(error)
        return
    corpus = language.encode(drawn)
    assert len(set(drawn)) == len(drawn)
    for symbols in np.split(corpus.symbols, corpus.starts[1:]):
        assert 12 <= len(symbols) <= 16
        assert status(described, [language.alphabet[index] for index in symbols]) == "T"


@settings(seeded, max_examples=15)
@given(described=machines())
def test_a_reported_dead_end_is_legal_and_has_no_short_continuation(described):
    language = as_language(described)
    prefix = find_dead_end(language.spec)
    if prefix is not None:
        assert status(described, prefix) == "P"
        for rest in every_string(language.alphabet, 6):
            assert status(described, (*prefix, *rest)) != "T"
