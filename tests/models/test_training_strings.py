from itertools import islice

import numpy as np
import pytest
import torch

import counterlens as cl
from counterlens.models.architecture import initial_weights
from counterlens.models.examples import Examples
from counterlens.models.network import Network
from counterlens.models.training_strings import gather, split
from counterlens.subjects.card import Architecture
from counterlens.tasks import TASKS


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
    strings = set(gather(language, None, TASKS["status"], rng()).strings()[:1000])
    statuses = [language.status(string)[-1] for string in strings]
    assert statuses.count("F") > 100
    assert set(statuses) == set("TPF")


def labelled(language, strings, task="depth"):
    sizes = {"outputs": 2, "layers": 1, "heads": 1, "width": 2, "head_width": 2, "mlp_width": 2}
    style = {"context": 64, "positions": "none", "norm": "none", "bos": task != "depth"}
    architecture = Architecture(symbols=len(language.alphabet), **sizes, **style)
    network = Network(architecture, initial_weights(architecture, 0), torch.device("cpu"))
    return Examples(language, TASKS[task], language.encode(strings), network)


def test_a_language_model_predicts_each_token_from_the_bos_to_the_end_token(dyck1):
    batch = labelled(dyck1, ["(())", "()"], "lm").batch(np.arange(2))
    assert batch.tokens[batch.asked].tolist() == [3, 0, 0, 1, 1, 3, 0, 1]
    logits = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    following = torch.tensor([0, 0, 1, 1, 2, 0, 1, 2])
    torch.testing.assert_close(
        TASKS["lm"].loss(logits, batch.answers)[batch.asked],
        torch.nn.functional.cross_entropy(logits[batch.asked], following, reduction="none"),
    )


def test_a_classifier_is_asked_only_at_its_end_token(dyck1):
    batch = labelled(dyck1, ["(())", ")("], "accept").batch(np.arange(2))
    assert batch.asked.nonzero().tolist() == [[0, 5], [1, 3]]
    assert batch.tokens[batch.asked].tolist() == [2, 2]
    assert batch.answers[batch.asked].tolist() == [[1], [0]]


def test_a_classifier_is_shown_near_misses(dyck1):
    strings = gather(dyck1, 400, TASKS["accept"], rng()).strings()
    negatives = [string for string in strings if not dyck1.accepts(string)]
    assert 150 < len(negatives) < 250
    assert sum(string.count("(") == string.count(")") for string in negatives) > 50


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
    assert all(350 <= batch.asked.sum() <= 450 for batch in batches)
    assert torch.cat([batch.asked.flatten() for batch in batches]).float().mean() > 0.95
