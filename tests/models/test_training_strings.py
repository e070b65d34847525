from itertools import islice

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
    parts = split(dyck1.encode(strings * 2), rng())
    fit, validation, test = (part.strings() for part in parts[:3])
    assert (len(fit), len(validation), len(test)) == (2400, 150, 150)
    assert sorted([*set(fit), *validation, *test]) == sorted(strings)


@pytest.mark.parametrize(("count", "fitted"), [(1, 1), (99, 99), (200, 180)])
def test_a_small_corpus_is_validated_on_its_training_strings(dyck1, count, fitted):
    parts = split(dyck1.encode(dyck1.sample(count) * 3), rng())
    fit = set(parts.fit.strings())
    assert len(fit) == fitted
    assert sorted(parts.validation.strings()) == sorted(fit)
    assert parts.test_is_held_out == fit.isdisjoint(parts.test.strings()) == (fitted < count)


@pytest.mark.parametrize("name", ["dyck1", "anbn"])
def test_the_status_task_samples_illegal_strings_too(name):
    language = cl.language(name)
    strings = set(gather(language, None, "status", rng()).strings()[:1000])
    statuses = [language.status(string)[-1] for string in strings]
    assert statuses.count("F") > 100
    assert set(statuses) == set("TPF")


def labelled(language, strings):
    return Examples(language, "depth", language.encode(strings), torch.device("cpu"))


def strings_in(batches, language):
    """The strings of some batches, once their labels are checked."""
    found = []
    for batch in batches:
        for symbols, answers, real in zip(*batch, strict=True):
            found.append("".join(language.alphabet[symbol] for symbol in symbols[real].tolist()))
            assert answers[real].tolist() == language.counters(found[-1]).tolist()
    return found


def test_an_epoch_holds_every_string_once(shuffle2):
    strings = shuffle2.sample(100)
    epoch = islice(labelled(shuffle2, strings).shuffled(32, rng()), 4)
    assert sorted(strings_in(epoch, shuffle2)) == sorted(strings)


def test_bucketed_batches_hold_little_padding(shuffle2):
    batches = list(islice(labelled(shuffle2, shuffle2.sample(2000)).bucketed(400, rng()), 20))
    assert len(strings_in(batches, shuffle2)) > 100
    assert all(350 <= batch.real.sum() <= 450 for batch in batches)
    assert torch.cat([batch.real.flatten() for batch in batches]).float().mean() > 0.95
