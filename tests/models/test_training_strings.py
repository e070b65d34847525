import numpy as np
import pytest
import torch

import counterlens as cl
from counterlens.models.examples import Examples
from counterlens.models.training_strings import gather, split


def rng():
    return np.random.default_rng(0)


def test_copies_of_a_string_fall_in_one_part(dyck1):
    strings = dyck1.sample(1500)
    fit, validation, test = (p.strings() for p in split(dyck1.encode(strings * 2), rng()))
    assert (len(fit), len(validation), len(test)) == (2400, 150, 150)
    assert sorted([*set(fit), *validation, *test]) == sorted(strings)


@pytest.mark.parametrize(("count", "fitted"), [(1, 1), (99, 99), (200, 180)])
def test_a_small_corpus_is_validated_on_its_training_strings(dyck1, count, fitted):
    parts = split(dyck1.encode(dyck1.sample(count)), rng())
    assert len(parts.fit) == fitted
    assert parts.validation is parts.fit
    assert (parts.test is parts.fit) == (fitted == count)


@pytest.mark.parametrize("name", ["dyck1", "anbn"])
def test_the_status_task_samples_illegal_strings_too(name):
    language = cl.language(name)
    strings = set(gather(language, None, "status", rng()).strings()[:1000])
    statuses = [language.status(string)[-1] for string in strings]
    assert statuses.count("F") > 100
    assert set(statuses) == set("TPF")


@pytest.mark.parametrize(("order", "size"), [("shuffled", 32), ("bucketed", 200)])
def test_an_epoch_holds_every_string_once_with_its_labels(shuffle2, order, size):
    strings = shuffle2.sample(100)
    examples = Examples(shuffle2, "depth", shuffle2.encode(strings), torch.device("cpu"))
    batches, seen = getattr(examples, order)(size, rng()), []
    while len(seen) < len(strings):
        for symbols, answers, real in zip(*next(batches), strict=True):
            seen.append("".join(shuffle2.alphabet[symbol] for symbol in symbols[real]))
            assert answers[real].tolist() == shuffle2.counters(seen[-1]).tolist()
    assert sorted(seen) == sorted(strings)
