"""The baselines that need no model."""

import numpy as np
import pytest
import torch
from foreign import OwnTransformer
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import PreTrainedTokenizerFast

import counterlens as cl

BASELINES = ("majority", "token_position")


class KnowsTheLength(nn.Module):
    """Token, position and the string's length, and nothing that was counted."""

    def __init__(self):
        super().__init__()
        self.features = nn.Identity()

    def forward(self, ids):
        left = ids.shape[1] - torch.arange(ids.shape[1]).expand_as(ids)
        return self.features(nn.functional.one_hot(2 * left + ids, 128).float())


def test_the_length_of_a_string_is_no_counter(dyck1):
    subject = cl.Subject(KnowsTheLength(), vocab={"(": 0, ")": 1})
    result = cl.probe(subject, dyck1, 1500, baselines=BASELINES)
    row = result.scores.iloc[0]
    causal = cl.Subject(OwnTransformer(2, 8, 1), vocab={"(": 0, ")": 1})
    without_length = cl.probe(causal, dyck1, 1500, baselines=BASELINES).scores.token_position[0]
    assert not result.models.causal.item()
    assert row.token_position > without_length + 0.05 and not row.readable


def test_token_and_position_stay_strong_when_most_pairs_are_new():
    """Each of 900 words belongs to one depth, so the token alone tells all."""
    rng = np.random.default_rng(0)
    words = [f"w{depth}x{n}" for depth in range(3) for n in range(300)]
    vocabulary = {word: index for index, word in enumerate([*words, "(", ")"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="("))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()

    def document():
        depth, tokens = 0, []
        for _ in range(50):
            step = rng.choice(
                [-1, 0, 1],
                p=[0.1 * (depth > 0), 1 - 0.1 * (depth > 0) - 0.1 * (depth < 2), 0.1 * (depth < 2)],
            )
            depth += step
            tokens.append("()"[int(step < 0)] if step else words[300 * depth + rng.integers(300)])
        return " ".join(tokens)

    documents = [document() for _ in range(500)]
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    subject = cl.Subject(OwnTransformer(len(vocabulary), 8, 1), tokenizer=fast, hooks="embed")
    row = cl.probe(subject, cl.text(), documents, baselines=BASELINES).scores.iloc[0]
    share_of_words = np.mean([token[0] == "w" for text in documents for token in text.split()])
    assert row.token_position > share_of_words
    assert row.majority == pytest.approx(0.4, abs=0.1) and not row.readable
