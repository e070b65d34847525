import itertools
import re

import numpy as np
import pytest
from languages.plain_machine import every_string

import counterlens as cl


def balanced(string, pairs):
    for pair in pairs:
        rest = "".join(symbol for symbol in string if symbol in pair)
        while pair in rest:
            rest = rest.replace(pair, "")
        if rest:
            return False
    return True


def equal_runs(string, letters):
    return string == "".join(letter * (len(string) // len(letters)) for letter in letters)


def expression(string):
    reduced = re.sub(r"1|~0|\+00|>000|\*0000|\^00000", "0", string)
    return string == "0" if reduced == string else expression(reduced)


@pytest.mark.parametrize(
    ("name", "max_len", "is_member"),
    [
        ("dyck1", 12, lambda s: balanced(s, ["()"])),
        ("shuffle2", 6, lambda s: balanced(s, ["()", "[]"])),
        ("shuffle3", 4, lambda s: balanced(s, ["()", "[]", "{}"])),
        ("anbn", 10, lambda s: equal_runs(s, "ab")),
        ("anbncn", 9, lambda s: equal_runs(s, "abc")),
        ("anbncndn", 8, lambda s: equal_runs(s, "abcd")),
        ("boolean3", 6, expression),
        ("boolean5", 6, expression),
    ],
)
def test_members_are_those_of_the_definition(name, max_len, is_member):
    language = cl.language(name)
    strings = ["".join(tokens) for tokens in every_string(language.alphabet, max_len)]
    corpus = language.encode(strings)
    trace = language.trace(corpus, where=None)
    accepted = language.accepting(trace)
    members = list(filter(is_member, strings))
    assert list(itertools.compress(strings, accepted[corpus.lengths.cumsum() - 1])) == members
    assert sorted(language.sample_up_to(10**5, min_len=1, max_len=max_len)) == sorted(members)


def test_labels_of_one_string(shuffle2):
    assert shuffle2.alphabet == ("(", ")", "[", "]")
    assert shuffle2.accepts("([)]") and shuffle2.accepts(["(", ")"]) and shuffle2.accepts("( )")
    assert shuffle2.counters("([)]").tolist() == [[1, 0], [1, 1], [0, 1], [0, 0]]
    assert shuffle2.next_tokens("(]").int().tolist() == [[1, 1, 1, 0], [0, 0, 0, 0]]
    assert shuffle2.status("()](") == "PTFF"
    assert shuffle2.counters("").shape == (0, 2)
    with pytest.raises(cl.InputError, match=r"'\]' at position 3 closes nothing in shuffle2"):
        shuffle2.counters("()]")


@pytest.mark.parametrize("pairs", [7, 9, 17, 33, 64])
def test_many_pairs(pairs):
    language = cl.language(f"shuffle{pairs}")
    assert "".join(language.alphabet[:14]) == "()[]{}<>+-abxo"
    for string in language.sample(5, min_len=40):
        steps = np.array([[symbol == token for symbol in language.alphabet] for token in string])
        depths = steps[:, ::2].cumsum(axis=0) - steps[:, 1::2].cumsum(axis=0)
        assert depths.min() == 0 and not depths[-1].any()
        assert language.counters(string).tolist() == depths.tolist()
        assert language.next_tokens(string)[:, 1::2].tolist() == (depths > 0).tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dyck0", "no language 'dyck0'"),
        ("dyck-2-0", "no language"),
        ("shuffle0", "no language"),
        ("shuffle65", "limit of 64"),
        ("dyck65", "limit of 64"),
    ],
)
def test_unknown_names(name, message):
    with pytest.raises(cl.InputError, match=message):
        cl.language(name)


def test_hashes_keep_the_values_that_saved_models_hold(dyck1, shuffle2):
    hashes = dyck1.encode(["()", "(())", "()()"]).hashes.tolist()
    assert hashes == [4326351263672815114, 2725355414442274471, 17151032260039980175]
    assert shuffle2.encode(["(())"]).hashes.tolist() == hashes[1:2]


def test_hashes_are_equal_just_where_prefixes_are(shuffle2):
    strings = shuffle2.sample(2000, max_len=16)
    prefixes = [string[: end + 1] for string in strings for end in range(len(string))]
    hashes = shuffle2.encode(strings).prefix_hashes.tolist()
    assert len(set(prefixes)) == len(set(hashes)) == len(set(zip(prefixes, hashes, strict=True)))


def may_close(allowed):
    return "".join(str(int(bit)) for bit in allowed[1::2])


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        *((name, may_close) for name in ("dyck1", "shuffle2", "shuffle4", "shuffle6")),
        ("anbn", {(1, 1): "c", (0, 1): "b", (0, 0): "T"}.get),
        ("anbncn", {(1, 1, 0): "d", (0, 1, 0): "b", (0, 0, 1): "c", (0, 0, 0): "T"}.get),
        ("boolean3", {(1,) * 5: "0", (0,) * 5: "1"}.get),
    ],
)
def test_labels_agree_with_the_published_ones(reference, name, spell):
    language = cl.language(name)
    trace = language.trace(
        language.encode(cl.read_strings(reference / name / "test0.txt", language))
    )
    allowed = language.allowed(trace).tolist()
    published = (reference / name / "test0.labels.txt").read_text().split()
    assert "".join(spell(tuple(row)) for row in allowed) == "".join(published)
