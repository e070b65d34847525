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
