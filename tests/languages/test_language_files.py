import pickle

import pytest

import counterlens as cl

ANBN = """name = "anbn"
alphabet = ["a", "b"]
counters = ["n"]
start = "rising"
accept = [{ state = "falling", zero = ["n"] }]

[[rule]]
state = "rising"
read = "a"
add = { n = 1 }

[[rule]]
read = "b"
nonzero = ["n"]
add = { n = -1 }
goto = "falling"
"""
BLOCKS = """name = "blocks"
alphabet = ["begin", "end", "abort"]
counters = ["open"]
accept = [{ zero = "open" }]
rule = [
    { read = "begin", add = { open = 2 } },
    { read = "end", nonzero = "open", add = { open = -1 } },
    { read = "abort", reset = "open" },
]
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8", newline="")
        return cl.language(tmp_path / "mine.toml")

    return load


@pytest.mark.parametrize("text", [ANBN, "\ufeff" + ANBN.replace("\n", "\r\n")])
def test_a_file_gives_the_built_in_language(load, text):
    assert sorted(load(text).sample(25)) == sorted(cl.language("anbn").sample(25))
    assert load(text).same_rules(cl.language("anbn"))
    assert not load(text.replace('state = "falling", ', "")).same_rules(cl.language("anbn"))


def test_a_file_of_brackets_gives_a_stack(load):
    text = 'name = "mine"\nbrackets = [["(", ")"], ["[", "]"]]\nmax_depth = 3'
    assert load(text).same_rules(cl.language("dyck-2-3"))
    with pytest.raises(cl.InputError, match="key 'max_depth' is 0"):
        load(text.replace("3", "0"))
    with pytest.raises(cl.InputError, match=r"key 'brackets' lists '\)' twice"):
        load(text.replace('"]"', '")"'))


def test_words_steps_and_resets(load):
    blocks = pickle.loads(pickle.dumps(load(BLOCKS)))
    assert blocks.counters("begin begin end abort")[:, 0].tolist() == [2, 4, 3, 0]
    assert sorted(blocks.sample(2, max_len=2)) == ["abort abort", "begin abort"]
    with pytest.raises(cl.InputError, match="tokens are separated by spaces"):
        blocks.accepts("beginabort")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nonzero =", "nonzeor =", "rule 2: key 'nonzeor' is unknown; did you mean 'nonzero'"),
        ("alphabet =", "alfabet =", "key 'alfabet' is unknown; did you mean 'alphabet'"),
        ('read = "b"\n', "", "rule 2: key 'read' is missing"),
        ('read = "b"', 'read = "c"', "rule 2: key 'read' has 'c', which is not in the alphabet"),
        ("{ n = 1 }", "{ m = 1 }", "rule 1: key 'add' has 'm', which is not a counter"),
        ("{ n = 1 }", "{ n = 1.5 }", "rule 1: key 'add.n' is 1.5"),
        ("{ n = 1 }", "{ n = 1000001 }", "rule 1: key 'add.n' is 1000001"),
        ("{ n = 1 }", '{ n = 1 }\nreset = "n"', "rule 1: keys 'add' and 'reset' both"),
        ('nonzero = ["n"]', 'nonzero = "n"\nzero = "n"', "rule 2: keys 'zero' and 'nonzero'"),
        ('state = "rising"', 'state = "risen"', "rule 1: key 'state' has 'risen'.*'rising'"),
        ('goto = "falling"', 'goto = "faling"', "accept 1: key 'state' has 'falling'.*'faling'"),
        ('goto = "falling"', 'state = "rising"\ngoto = "faling"', "rule 2: key 'goto' has"),
        ('read = "b"', 'read = ["a", "b"]', "rule 1 and rule 2 both fit 'a' in state 'rising'"),
        ('["a", "b"]', '["a", "b", "a"]', "key 'alphabet' lists 'a' twice"),
        ('["a", "b"]', '["a", "b", "c d"]', "key 'alphabet' has 'c d'"),
        ('[{ state = "falling", zero = ["n"] }]', '{ zero = "n" }', "must be a list of tables"),
        ('name = "anbn"', "name = anbn", "not valid TOML.*line 1"),
        ('["a", "b"]', str(["a", "b", *map(str, range(255))]), "257 symbols, above the limit"),
        ('counters = ["n"]', f"counters = {['n', *map(str, range(64))]}", "65 counters, above"),
        ('nonzero = ["n"]\n', "", "dead end: the rules allow 'b'.*reads 'b'"),
        ("{ n = -1 }", "{ n = -2 }", "dead end: the rules allow 'ab'"),
        ("{ n = -1 }", "{ n = 1 }", "has no member"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(load, old, new, message):
    assert old in ANBN
    with pytest.raises(cl.InputError, match=f"mine.toml.*{message}"):
        load(ANBN.replace(old, new))


def chain(states, last=""):
    rules = (f'{{state="{n}", read="a", add={{n=1}}, goto="{n + 1}"}}' for n in range(states - 1))
    return f"""name = "chain"
        alphabet = ["a"]
        counters = ["n"]
        start = "0"
        accept = [{{ state = "{states - 1}" }}]
        rule = [{", ".join(rules)}, {last}]"""


def test_as_many_states_as_the_limit_and_no_more(load):
    assert load(chain(256)).sample(1, max_len=300) == ["a" * 255]
    with pytest.raises(cl.InputError, match="no member of length 2 to 50"):
        load(chain(256)).sample(1)
    with pytest.raises(cl.InputError, match="257 states, above the limit of 256"):
        load(chain(257))


def test_a_dead_end_far_from_the_start_is_found(load):
    trap = '{state="199", read="a", goto="trap"}, {state="trap", read="a"}'
    with pytest.raises(cl.InputError, match=f"dead end: the rules allow '{'a' * 200}'"):
        load(chain(200, trap))


def test_members_that_are_far_off_are_not_taken_for_dead_ends(load):
    growing = load("""name = "growing"
        alphabet = ["a", "b", "c"]
        counters = ["x", "y"]
        start = "a"
        accept = [{ state = "c", zero = ["x", "y"] }]
        rule = [
            { state = "a", read = "a", add = { x = 10 } },
            { read = "b", nonzero = "x", add = { x = -1, y = 10 }, goto = "b" },
            { read = "c", zero = "x", nonzero = "y", add = { y = -1 }, goto = "c" },
        ]""")
    assert growing.sample(1, max_len=200) == ["a" + "b" * 10 + "c" * 100]


def test_a_missing_file(tmp_path):
    with pytest.raises(cl.InputError, match=r"cannot read .*absent\.toml"):
        cl.language(tmp_path / "absent.toml")
