import pandas as pd
import pytest
import torch
from stock import stock_model

import counterlens as cl

STRINGS = ["([])", "[]", "([])"]
VOCAB = {"(": 4, ")": 5, "[": 6, "]": 7}


@pytest.fixture(scope="module")
def subject():
    return cl.Subject(stock_model(), vocab=VOCAB, prefix=1, suffix=2)


def test_each_token_has_a_row_and_a_vector_in_the_hooks_own_shape(subject):
    hook = "blocks.1.attn.hook_z"
    rows, vectors = cl.activations(subject, "shuffle2", STRINGS, hook=hook)
    assert rows.to_dict("list") == {
        "string": [string for string in STRINGS for _ in string],
        "string_index": [0, 0, 0, 0, 1, 1, 2, 2, 2, 2],
        "position": [0, 1, 2, 3, 0, 1, 0, 1, 2, 3],
        "symbol": list("".join(STRINGS)),
        "depth of ()": [1, 1, 1, 0, 0, 0, 1, 1, 1, 0],
        "depth of []": [0, 1, 0, 0, 1, 0, 0, 1, 0, 0],
    }
    ids = [torch.tensor([[1, *map(VOCAB.get, string), 2]]) for string in STRINGS]
    expected = [subject.model.run_with_cache(row)[1][hook][0, 1:-1] for row in ids]
    torch.testing.assert_close(vectors, torch.cat(expected), atol=1e-5, rtol=0)


def test_a_stack_adds_its_top_and_distance(subject):
    rows, _ = cl.activations(subject, "dyck2", STRINGS[:1], hook="hook_embed")
    assert rows.top.fillna("").tolist() == ["(", "[", "(", ""]
    assert rows.distance.tolist() == [0, 0, 2, pd.NA]


def test_a_pattern_must_name_one_hook(subject):
    with pytest.raises(cl.InputError, match=r"takes one hook.*stands for 2"):
        cl.activations(subject, "dyck2", STRINGS, hook="blocks.*.hook_resid_post")
