"""Every public function takes ordinary values, and answers any other with an InputError."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

import counterlens as cl

ODD = [
    *(None, True, -1, 0, 3, 2.5, float("nan"), 10**30, np.int8(3), np.float32(1), torch.ones(2)),
    *("", " ", "x", "\0", "\ud800", "~no-such-user/x.toml", b"()", Path("absent.toml"), Path()),
    *(
        [],
        [None],
        [[]],
        [1, 2],
        [["("], 1],
        ["\ud800", "b"],
        {},
        {"(": 1},
        {"(", ")"},
        repr,
        object(),
    ),
    *(np.array(3), np.array("()"), np.zeros((2, 2)), [np.zeros((2, 2))], pd.DataFrame({0: ["()"]})),
]


@pytest.mark.parametrize("name", ["shuffle2", "dyck-2-3"])
def test_no_value_gives_a_raw_error(name, tmp_path):
    language, path = cl.language(name), tmp_path / "corpus.txt"
    path.write_text("()\n")
    corpus = language.encode(["()", "[]"])
    trace = language.trace(corpus)
    sampled = {"count": 2, "min_len": 2, "max_len": 6, "seed": 0, "sampler": "uniform"}
    read = {"path": path, "language": name, "illegal": "keep", "max_len": 9, "end": None}
    calls = [
        (cl.language, {"name": name, "alphabet": None}),
        (cl.Language, {"spec": language.spec}),
        (cl.text, {"pairs": ["()"], "name": "text"}),
        (cl.read_strings, read),
        (language.sample, sampled),
        (language.sample_up_to, sampled),
        (language.encode, {"strings": ["()"], "where": str}),
        (language.trace, {"corpus": language.encode([")"]), "where": None}),
        (language.same_rules, {"other": language}),
        (language.with_mistakes, {"corpus": corpus, "rng": 0}),
        (language.with_near_misses, {"corpus": corpus, "rng": 0}),
        (trace.select, {"string_indices": [0]}),
        *((getattr(language, f), {"trace": trace}) for f in ("allowed", "accepting", "statuses")),
        *(
            (getattr(language, method), {"string": "()"})
            for method in ("accepts", "status", "counters", "next_tokens")
        ),
    ]
    words = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"?": 0}, "?")))
    documents = {"documents": ["(a)"], "tokenizer": words, "max_len": 9, "where": str}
    for function, arguments in [*calls, (cl.text().trace_documents, documents)]:
        assert function(**arguments) is not None
        for key in arguments:
            for value in ODD:
                with contextlib.suppress(cl.InputError):
                    function(**{**arguments, key: value})


def test_ordinary_values_give_what_plain_ones_do(shuffle2):
    plain = shuffle2.sample(100, min_len=100, max_len=120, seed=3)
    numbers = {"min_len": np.int8(100), "max_len": np.int8(120), "seed": np.uint8(3)}
    assert shuffle2.sample(np.int8(100), **numbers) == plain
    assert shuffle2.sample_up_to(np.int64(100), **numbers) == plain
    for strings in (np.array(plain), pd.Series(plain), iter(plain)):
        assert shuffle2.encode(strings).strings() == plain
    assert shuffle2.encode(np.array([list("()")])).strings() == ["()"]
    assert cl.language(np.str_("dyck1"), alphabet=np.array(["a", "b"])).alphabet == ("a", "b")
