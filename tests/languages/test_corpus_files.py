import re

import numpy as np
import pytest

import counterlens as cl
from counterlens.languages import limits


@pytest.fixture
def read(tmp_path, shuffle2):
    def read(content, **options):
        path = tmp_path / "corpus.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cl.read_strings(path, shuffle2, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "()\n([)]\n()\n",
        "()\n([)]\n()",
        "\ufeff()\r\n([)]\r\n()\r\n",
        "()\r([)]\r()\r",
        "\n\n()\n \t\n([)]\n\u00a0\n()\n\n",
        "  () \n\t([)]\u00a0\n()\u202f\n",
        "( )\n( [\u00a0)\t]\n(  )\n",
    ],
)
def test_untidy_files_give_the_same_strings(read, text):
    assert read(text) == ["()", "([)]", "()"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("()\n\n(x)\n", ", line 3: 'x' at position 2 is not in the alphabet"),
        ("()\r\n(\u200b)\r\n", r", line 2: '\\u200b' at position 2"),
        ("\n()\n( ) ]\n", r", line 3: '\]' at position 3 closes nothing in shuffle2"),
        ("()\n" + "()" * 1025, ", line 2: 2,050 tokens are above the limit of 2,048"),
        ("", " is empty"),
        ("\ufeff \n\n", " is empty"),
        ("()\n".encode("utf-16"), ", line 1: not UTF-8"),
        (b"()\n(\xa0)\n", ", line 2: not UTF-8"),
    ],
    ids=range(8),
)
def test_a_fault_is_named_with_its_file_and_line(read, content, message):
    with pytest.raises(cl.InputError, match=f"corpus.txt{message}"):
        read(content)


def test_illegal_strings_are_kept_on_request(read):
    assert read("()\n)(\n((\n", illegal="keep") == ["()", ")(", "(("]
    with pytest.raises(cl.InputError, match="line 1: 'x'"):
        read("x", illegal="keep")
    with pytest.raises(cl.InputError, match="'error' or 'keep'"):
        read("()", illegal="drop")


def test_a_string_too_long_for_the_model_is_named(read):
    with pytest.raises(cl.InputError, match=r"line 2: the string has 4 tokens.*at most 3"):
        read("()\n(())", max_len=3)


def test_a_file_past_the_limit_is_refused(tmp_path, dyck1):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(limits.MAX_CORPUS_BYTES + 1)
    with pytest.raises(cl.InputError, match="larger than the limit of 100 MB"):
        cl.read_strings(tmp_path / "huge.txt", dyck1)


@pytest.mark.parametrize(
    ("strings", "message"),
    [
        ("(())", "single text"),
        ([], "the corpus is empty"),
        (["()", " "], r"strings\[1\] is empty"),
        (["()", None], r"strings\[1\]: None is neither text nor a list"),
        ([["(", "()"]], r"strings\[0\]: '\(\)' at position 2"),
        ([[["(", ")"]]], r"strings\[0\]: \['\(', '\)'\] at position 1"),
    ],
)
def test_bad_strings_from_python_are_named(dyck1, strings, message):
    with pytest.raises(cl.InputError, match=message):
        dyck1.encode(strings)


@pytest.fixture
def corpus_file(tmp_path):
    def write(text):
        (tmp_path / "corpus.txt").write_bytes(text.encode())
        return tmp_path / "corpus.txt"

    return write


def test_a_language_by_name_and_a_path_from_home(corpus_file, tmp_path, monkeypatch):
    corpus_file("([])\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert cl.read_strings("~/corpus.txt", "Dyck-2") == ["([])"]


@pytest.mark.parametrize(
    ("text", "end"),
    [("() END\n\n[] END \r\nEND\n", "END"), ("()$\n[]$", "$"), ("( )\t.\n[ ] .", ".")],
)
def test_an_end_marker_is_suggested_and_then_dropped(read, text, end):
    with pytest.raises(cl.InputError, match=re.escape(f"pass end={end!r}")):
        read(text)
    assert read(text, end=end) == ["()", "[]"]


def test_every_line_must_have_the_end_marker(read, corpus_file):
    with pytest.raises(cl.InputError, match=r"line 3: the line ends in '\[\]', and end='END'"):
        read("() END\n\n[]\n", end="END")
    words = cl.language("dyck1", alphabet=["BEGIN", "THEEND"])
    with pytest.raises(cl.InputError, match="line 1: the line ends in 'THEEND'"):
        cl.read_strings(corpus_file("BEGIN THEEND"), words, end="END")


def test_the_published_bounded_corpus_reads_as_it_is(reference):
    path = reference / "dyck-2-3" / "k2_m3_tr2000000.dev"
    language = cl.language("dyck-2-3", alphabet=["(a", "a)", "(b", "b)"])
    strings = cl.read_strings(path, language, end="END")
    assert [f"{string} END" for string in strings] == path.read_text().splitlines()
    trace = language.trace(language.encode(strings))
    assert language.accepting(trace)[trace.corpus.last_rows].all() and trace.counters.max() == 3
    with pytest.raises(cl.InputError, match=r"line 1: 'END' at position 3 .* pass end='END'"):
        cl.read_strings(path, language)
    with pytest.raises(cl.InputError, match=r"\(a a\) \(b b\); .*alphabet=.* pass end='END'"):
        cl.read_strings(path, "dyck-2-3")


@pytest.fixture(scope="module")
def expressions():
    """Members and non-members of boolean3, each with its label."""
    language = cl.language("boolean3")
    members = language.encode(language.sample(40, min_len=1, max_len=9))
    strings = language.with_near_misses(members, np.random.default_rng(0)).strings()
    return [(string, int(language.accepts(string))) for string in strings]


@pytest.mark.parametrize("illegal", ["keep", "error"])
@pytest.mark.parametrize("between", ["", " "], ids=["unspaced", "spaced"])
@pytest.mark.parametrize(
    "row", ["{0}\t{1}", "{0} {1}", "{0}   {1}", "{0},{1}", "{0}; {1}", "{1}\t{0}", "{0}\t{1}\t1"]
)
def test_labels_that_are_symbols_too_are_named(corpus_file, expressions, row, between, illegal):
    path = corpus_file("\n".join(row.format(between.join(s), label) for s, label in expressions))
    with pytest.raises(cl.InputError, match=r"corpus.txt, line \d+: .*label column"):
        cl.read_strings(path, "boolean3", illegal=illegal)


@pytest.mark.parametrize("between", ["", " ", "\t", "  "])
@pytest.mark.parametrize("name", ["boolean3", "dyck-1-3"])
def test_spaced_tokens_are_not_taken_for_labels(corpus_file, name, between):
    language = cl.language(name, alphabet="01" if name == "dyck-1-3" else None)
    members = language.encode(language.sample(60, min_len=1, max_len=12))
    for corpus in (members, language.with_near_misses(members, np.random.default_rng(0))):
        path = corpus_file("\n".join(map(between.join, corpus.strings())))
        assert cl.read_strings(path, language, illegal="keep") == corpus.strings()


@pytest.mark.parametrize(
    ("text", "line", "looks"),
    [
        ("()\t1\n[]\t1\n", 1, "a label column"),
        ("() True\n)( False\n", 1, "a label column"),
        ("( ) 1\n[ ] 1\n", 1, "a label column"),
        ("(),1\n[],1\n", 1, "row of a table, such as CSV"),
        ('0;"()";1\n1;"[]";1\n', 1, "row of a table, such as CSV"),
        ("string,label\n(),1\n", 1, "header of a table, such as CSV"),
        (",text\n0,()\n", 1, "header of a table, such as CSV"),
        ("string\n()\n", 1, "looks like a header"),
        ("# made by a script\n()\n", 1, "a comment"),
        ("()\n// deeper ones\n(())\n", 2, "a comment"),
        ('{"text": "()"}\n{"text": "[]"}\n', 1, "line looks like JSON"),
        ('["()", 1]\n["[]", 1]\n', 1, "line looks like JSON"),
        ('"()"\n"[]"\n', 1, "in quotes"),
        ('["()", "[]"]', 1, "a JSON array"),
        ('[\n  "()",\n  "[]"\n]\n', 2, "a JSON array"),
        ('[\n  [\n    "()",\n    true\n  ]\n]\n', 3, "a JSON array"),
        ('{\n  "train": ["()"]\n}\n', 1, "file looks like JSON"),
    ],
)
def test_a_file_of_another_kind_is_told_what_it_looks_like(read, text, line, looks):
    with pytest.raises(cl.InputError, match=f"line {line}: .*{looks}.*one string on each line"):
        read(text, illegal="keep")


def test_tokens_between_commas_are_told_to_use_spaces(read):
    with pytest.raises(cl.InputError, match="separated by ','; separate them by spaces"):
        read("(,[,],)\n")


@pytest.mark.parametrize("text", ["()\n(x)\n", "()\n()x\n()\n", "( x )\n( )\n", "[" * 2000 + "x"])
def test_a_stray_symbol_gets_no_guess(read, text):
    with pytest.raises(cl.InputError, match=r"is not in the alphabet \( \) \[ \]$"):
        read(text)
