"""Real text, against a count over each token's own bytes."""

import json
import pickle
import random

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

import counterlens as cl
from counterlens.languages.files import read_lines

PAIRS = ("()", "[]", "{}", "「」")
TEXT = cl.text(PAIRS)


def documents(count, seed):
    rng = random.Random(seed)

    def value(depth):
        kind = rng.randrange(3) if depth else 0
        items = [value(depth - 1) for _ in range(rng.randrange(1, 4))] if kind else []
        word = rng.choice(["a b", "「語」", " 「 「」」😀", ":)", "f(x)", "」」。", "é\u2028"])
        return [word, items, dict(enumerate(items))][kind]

    layouts = [{}, {"indent": 1}, {"separators": ",:"}]
    return [json.dumps([value(3)], ensure_ascii=False, **rng.choice(layouts)) for _ in range(count)]


def byte_level(size, trim_offsets=False):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<s>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents(100, seed=0), trainer)
    add_bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    trim = processors.ByteLevel(trim_offsets=trim_offsets)
    tokenizer.post_processor = processors.Sequence([trim, add_bos])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", model_max_length=8)


@pytest.fixture(scope="module")
def tokenizer():
    return byte_level(300)


def balance(text):
    return sum(text.count(opening) - text.count(closing) for opening, closing in PAIRS)


@pytest.mark.parametrize("trim_offsets", [False, True])
@pytest.mark.parametrize("size", [257, 275, 300, 400])
def test_the_counter_is_the_balance_of_what_the_tokens_so_far_spell(size, trim_offsets):
    tokenizer, texts = byte_level(size, trim_offsets), documents(20, seed=1)
    trace = TEXT.trace_documents(texts, tokenizer, max_len=5000)
    ids = [tokenizer.encode(text, verbose=False)[1:] for text in texts]
    assert trace.corpus.symbols.tolist() == [token for tokens in ids for token in tokens]
    # An unfinished character decodes to U+FFFD, which is no bracket.
    spelt = (tokenizer.decode(tokens[: end + 1]) for tokens in ids for end in range(len(tokens)))
    assert trace.counters[:, 0].tolist() == list(map(balance, spelt))
    assert trace.legal.all() and not trace.states.any() and trace.top is None


def test_a_token_can_hold_several_brackets_and_a_bracket_several_tokens():
    counters = TEXT.trace_documents(["「a」)"], byte_level(257), 50).counters
    assert counters[:, 0].tolist() == [0, 0, 1, 1, 1, 1, 0, -1]
    merged = TEXT.trace_documents(documents(20, seed=0), byte_level(400), 5000)
    assert np.diff(merged.counters[:, 0]).min() <= -3


def test_a_word_marker_before_a_bracket_does_not_count_it():
    tokenizer = Tokenizer(models.BPE({"▁": 0, "(": 1, ")": 2, "a": 3}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trace = TEXT.trace_documents(
        ["(a (a))"], PreTrainedTokenizerFast(tokenizer_object=tokenizer), 9
    )
    assert trace.corpus.strings() == ["▁(a▁(a))"]
    assert trace.counters[:, 0].tolist() == [0, 1, 1, 1, 2, 2, 1, 0]


def test_documents_follow_their_tokens_through_select_and_add(tokenizer):
    texts = documents(300, seed=2)
    trace = TEXT.trace_documents(np.array(texts), tokenizer, np.int64(5000))
    joined = trace.select([299, 3]) + trace.select([7])
    direct = TEXT.trace_documents([texts[299], texts[3], texts[7]], tokenizer, 5000)
    assert joined.strings() == direct.strings() == [texts[299], texts[3], texts[7]]
    assert joined.counters.tolist() == direct.counters.tolist()
    assert joined.corpus.hashes.tolist() == direct.corpus.hashes.tolist()
    assert len(set(trace.corpus.hashes)) == len(set(texts))


def test_a_large_vocabulary_with_gaps():
    vocabulary = {"?": 0, "<unused 2>": 1, "(": 70_000, ")": 249_999}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    trace = TEXT.trace_documents(["( f(( )", "( " * 3000, "( ? )"], tokenizer, 3000)
    corpus = trace.corpus
    assert len(corpus.alphabet) == len(set(corpus.alphabet)) == 250_000
    assert corpus.symbols[:3].tolist() == [70_000, 0, 249_999]
    assert trace.counters[:3, 0].tolist() == [1, 3, 2]
    assert corpus.hashes[0] == corpus.hashes[2] != corpus.hashes[1]
    assert corpus.select(np.array([2])).strings() == ["( ? )"]


def test_long_documents_are_named_and_not_cut():
    texts = ["a", "a" * 9, "a" * 10, "a" * 8, "a" * 11, "a" * 30]
    named = r"strings\[1\] has 9; strings\[2\] has 10; strings\[4\] has 11; the longest has 30"
    with pytest.raises(cl.InputError, match=f"at most 8 tokens, and 4 of the 6 .*{named}"):
        TEXT.trace_documents(texts, byte_level(257), 8)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("[1]", "single text"),
        ([], "no documents"),
        (["[1]", ""], r"strings\[1\] is empty"),
        (["[1]", ["[", "]"]], r"strings\[1\]: .* is not text"),
        (["[\udcff]"], r"strings\[0\]: character 2, .* is not valid Unicode"),
    ],
)
def test_bad_documents_are_named(tokenizer, texts, message):
    with pytest.raises(cl.InputError, match=message):
        TEXT.trace_documents(texts, tokenizer, 100)


def test_a_tokenizer_without_offsets_is_refused():
    class SlowTokenizer:
        is_fast = False

    for given, named in ((SlowTokenizer(), "a SlowTokenizer"), (None, "no tokenizer")):
        with pytest.raises(cl.InputError, match=f"needs a fast .* was given {named}"):
            TEXT.trace_documents(["[1]"], given, 100)


def test_pairs_in_any_ordinary_form():
    assert cl.text().pairs == ("()", "[]", "{}") and cl.text().name == "text"
    assert cl.text("()") == cl.text([("(", ")")]) == pickle.loads(pickle.dumps(cl.text(["()"])))
    assert cl.language(TEXT) is TEXT


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["(", ")"], r"pairs has '\('"),
        ([("/*", "*/")], "an opening and a closing character"),
        ([], r"pairs has \[\]"),
        (['""'], "'\"' twice"),
        (["()", "(]"], r"'\(' twice"),
    ],
)
def test_bad_pairs_are_refused(pairs, message):
    with pytest.raises(cl.InputError, match=message):
        cl.text(pairs)


def test_a_file_has_a_document_a_line(tmp_path, tokenizer):
    path = tmp_path / "documents.jsonl"
    path.write_bytes('\ufeff  {"a":\t 1} \r\n\n \n["\u2028\x0c\x85\r"]\n'.encode())
    assert cl.read_strings(path, TEXT) == ['  {"a":\t 1}', '["\u2028\x0c\x85\r"]']
    lines, where = read_lines(path, TEXT)
    with pytest.raises(cl.InputError, match=r"documents.jsonl, line 4 has \d+"):
        TEXT.trace_documents(lines, tokenizer, 2, where)
    path.write_bytes(b"[1]\r[2]\r")
    with pytest.raises(cl.InputError, match="carriage returns alone"):
        cl.read_strings(path, TEXT)
    path.write_bytes(b"[1]\n[\xe9]\n")
    with pytest.raises(cl.InputError, match="line 2: not UTF-8"):
        cl.read_strings(path, TEXT)
