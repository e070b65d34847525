"""Names, other symbols, and when two languages are the same."""

import itertools
import json
import pickle
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from languages.plain_machine import as_language, machines
from pydantic import TypeAdapter

import counterlens as cl
from counterlens.languages.spec import Spec, parse_spec

NAMES = [
    *("dyck1", "dyck2", "dyck64", "dyck-1-3", "dyck-1-4", "dyck-2-3", "shuffle2"),
    *("anbn", "anbncn", "anbncndn", "boolean3", "boolean5"),
]


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("Dyck-1", "dyck1"),
        ("DYCK_8", "dyck8"),
        ("shuffle_2", "shuffle2"),
        ("Dyck2-3", "dyck-2-3"),
        ("dyck_2_3", "dyck-2-3"),
        ("Boolean-5", "boolean5"),
        ("AnBn", "anbn"),
    ],
)
def test_a_name_in_any_spelling(given, name):
    found = cl.language(given)
    assert found.name == name and found == cl.language(name) and cl.language(found) is found


@pytest.mark.parametrize("name", NAMES)
def test_a_spec_survives_json_and_pickle(name):
    language = cl.language(name)
    saved = json.loads(json.dumps(language.spec.model_dump(exclude_defaults=True)))
    assert cl.Language(parse_spec(saved, "saved")) == language
    assert TypeAdapter(Spec).validate_json(language.spec.model_dump_json()) == language.spec
    assert pickle.loads(pickle.dumps(language)) == language


@pytest.mark.parametrize("name", NAMES)
def test_other_symbols_stand_for_a_languages_own(name):
    own = cl.language(name)
    words = [f"w{index}" for index in range(len(own.alphabet))][::-1]
    renamed, word_for = (
        cl.language(name, alphabet=words),
        dict(zip(own.alphabet, words, strict=True)),
    )
    assert renamed.name == name and renamed.alphabet == tuple(words)
    assert renamed.sample(5) == [" ".join(map(word_for.get, string)) for string in own.sample(5)]
    assert not renamed.same_rules(own)


@pytest.mark.parametrize("alphabet", ["ab", "a b", ["a", "b"], ("ab",)])
def test_an_alphabet_in_any_ordinary_form(alphabet):
    assert cl.language("dyck-1-3", alphabet=alphabet).status("aaaba") == "PPPPP"


@pytest.mark.parametrize(
    ("name", "alphabet", "message"),
    [
        ("dyck2", "ab", r"has 2 symbols, and dyck2 needs 4, to stand for \( \) \[ \]"),
        ("dyck1", "aa", "alphabet='aa' lists 'a' twice"),
        ("dyck1", ["a b", "c"], "cannot be empty, hold whitespace"),
        ("dyck1", {"a", "b"}, "the symbols in order"),
        ("dyck1", [0, 1], "the symbols in order"),
        (cl.language("dyck1"), "ab", "goes with the name of a built-in language"),
    ],
)
def test_a_bad_alphabet_is_refused(name, alphabet, message):
    with pytest.raises(cl.InputError, match=message):
        cl.language(name, alphabet=alphabet)


def test_counters_and_stacks_are_described():
    assert cl.language("dyck1").counter_names == cl.language("dyck8").counter_names == ("depth",)
    assert cl.language("shuffle2").counter_names == ("depth of ()", "depth of []")
    assert cl.language("anbncn", alphabet="xyz").counter_names == ("y_owed", "z_owed")
    assert cl.language("dyck-2-3").stack_pairs == [(0, 1), (2, 3)]
    assert cl.language("shuffle2").stack_pairs is None


def test_no_two_built_in_languages_have_the_same_rules():
    for first, second in itertools.product(map(cl.language, NAMES), repeat=2):
        assert first.same_rules(second) == (first.name == second.name)
    assert not cl.language("dyck1").same_rules(cl.text())


def test_dyck1_is_the_same_however_it_is_written(dyck1):
    as_brackets = as_language({"name": "mine", "brackets": [["(", ")"]]})
    assert dyck1.same_rules(cl.language("shuffle1")) and dyck1.same_rules(as_brackets)
    assert not dyck1.same_rules(cl.language("dyck1", alphabet=")("))


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(described=machines(), data=st.data())
def test_names_and_order_make_no_difference_and_a_step_does(described, data):
    text = json.dumps(described)
    for old, new in {"x": "z9", "y": "a9", "q": "r9", "r": "q9", "random": "other"}.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    renamed = json.loads(text)
    first = next((r for r in renamed["rule"] if r.get("state", ["p"]) == ["p"]), None)
    renamed["rule"] = data.draw(st.permutations(renamed["rule"]))
    assert as_language(described).same_rules(as_language(renamed))
    if first is not None:
        first.update(add={"z9": 7}, reset=[])
        assert not as_language(described).same_rules(as_language(renamed))


def test_languages_load_without_torch_or_transformers():
    program = (
        "import sys, counterlens as cl; cl.language('dyck2').sample(5); cl.text(); cl.read_strings;"
        "assert not {'torch', 'transformers', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
