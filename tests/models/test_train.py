import random
import warnings

import numpy as np
import pytest
import torch

import counterlens as cl
from counterlens.subjects.backend.versions import weights_of

pytestmark = pytest.mark.filterwarnings("error::counterlens.ShortfallWarning")


def briefly(language, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.ShortfallWarning)
        return cl.train(language, **{"steps": 5} | options)


def same_weights(first, second):
    theirs = weights_of(second)
    return all(torch.equal(tensor, theirs[name]) for name, tensor in weights_of(first).items())


def fresh_recognition(model, language):
    table = cl.evaluate(model, language, language.sample(2000, seed=123))
    return table.correct[~table.trained_on].mean()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]
)
@pytest.mark.parametrize("name", ["dyck1", "shuffle2", "shuffle4", "shuffle6"])
def test_the_papers_languages_reach_99_percent_of_fresh_strings(name, seed):
    language = cl.language(name)
    assert fresh_recognition(cl.train(language, seed=seed), language) >= 0.99


def test_plain_calls_say_when_a_bracket_may_close(trained_dyck1):
    may_close = trained_dyck1("(()())()")[0, :, 1] > 0
    assert may_close.tolist() == [True, True, True, True, True, False, True, False]


@pytest.mark.parametrize("name", ["anbn", "anbncn"])
def test_a_language_of_few_members_is_learned_and_judged_on_them(name):
    language = cl.language(name)
    model = cl.train(language)
    assert cl.evaluate(model, language).correct.all()
    assert not model.counterlens.details["recognition_held_out"]


def test_a_harder_language_gets_more_cycles(trained_dyck1):
    language = cl.language("boolean3")
    model = cl.train(language)
    assert fresh_recognition(model, language) >= 0.99
    assert model.counterlens.details["steps"] > trained_dyck1.counterlens.details["steps"]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"positions": "learned"}, marks=pytest.mark.slow),
        pytest.param({"positions": "rotary"}, marks=pytest.mark.slow),
        {"positions": "none", "bos": True},
        {"norm": "post", "seed": 4},  # a seed on which fast-growing embeddings stall attention
        {"norm": "none"},
        pytest.param({"layers": 2, "heads": 2, "width": 48}, marks=pytest.mark.slow),
        pytest.param({"task": "lm"}, marks=pytest.mark.slow),
        pytest.param({"task": "accept"}, marks=pytest.mark.slow),
        pytest.param({"task": "depth"}, marks=pytest.mark.slow),
        pytest.param({"task": "status", "layers": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_other_architectures_and_tasks_learn(dyck1, options):
    assert fresh_recognition(cl.train(dyck1, **options), dyck1) >= 0.99


def test_a_published_corpus_is_learned(reference, shuffle2):
    strings = cl.read_strings(reference / "shuffle2" / "train.txt", shuffle2)
    model = cl.train(shuffle2, strings=iter(strings))
    assert cl.evaluate(model, shuffle2, strings[:500]).trained_on.all()
    test = cl.read_strings(reference / "shuffle2" / "test0.txt", shuffle2)
    assert cl.recognition(model, shuffle2, test)["recognition"] >= 0.99


@pytest.mark.parametrize("task", ["next", "status", "depth"])
def test_a_shortfall_is_announced_with_the_rate_that_evaluate_finds(dyck1, task):
    strings = dyck1.sample(60, max_len=14)
    with pytest.warns(cl.ShortfallWarning, match="of 60 training strings") as caught:
        model = cl.train(dyck1, strings=strings, task=task, bos=True, steps=12)
    rate = cl.evaluate(model, dyck1, strings).correct.mean()
    assert model.counterlens.details["recognition"] == pytest.approx(rate)
    assert f"{rate:.1%}" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.slow
def test_a_model_that_cannot_learn_gives_up(shuffle2):
    with pytest.warns(cl.ShortfallWarning, match="held-out"):
        cl.train(shuffle2, width=2, heads=1)


@pytest.mark.parametrize("task", ["next", "status", "depth"])
def test_the_paper_recipe_is_rmsprop_on_squared_error_for_25_epochs(dyck1, task):
    strings = ["(())()", "()", "((()))()"]
    model = briefly(dyck1, strings=strings, task=task, recipe="paper", steps=None, snapshot_every=1)
    assert model.counterlens.details["steps"] == 25

    def wanted(string):
        if task == "status":
            return torch.eye(3)[["TPF".index(letter) for letter in dyck1.status(string)]]
        return dyck1.next_tokens(string) if task == "next" else dyck1.counters(string)

    def logits(of):
        return torch.cat([of(string)[0] for string in strings])

    saved = cl.snapshots(model)
    plain = saved["step 0"]
    optimiser = torch.optim.RMSprop(plain.parameters(), lr=5e-3)
    for _ in range(3):
        optimiser.zero_grad()
        outputs = logits(plain) if task == "depth" else logits(plain).sigmoid()
        (outputs - torch.cat([wanted(s) for s in strings]).float()).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(logits(saved["step 3"]), logits(plain), atol=2e-3, rtol=0)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_snapshots_run_from_the_untrained_twin_to_the_model(dyck1, recipe):
    model = briefly(dyck1, recipe=recipe, seed=3, snapshot_every=2)
    saved = cl.snapshots(model)
    assert list(saved) == ["step 0", "step 2", "step 4", "step 5"]
    assert [one.counterlens.details["step"] for one in saved.values()] == [0, 2, 4, 5]
    assert same_weights(saved["step 0"], model.counterlens.twin(3))
    assert not same_weights(saved["step 4"], model)
    assert same_weights(saved["step 5"], model)
    assert same_weights(briefly(dyck1, recipe=recipe, seed=3), model)


@pytest.mark.parametrize("positions", ["sinusoidal", "none", "learned"])
def test_only_learned_positions_move(dyck1, positions):
    model = briefly(dyck1, positions=positions)
    before, after = (weights_of(m)["pos_embed.W_pos"] for m in (model.counterlens.twin(0), model))
    assert torch.equal(before, after) == (positions != "learned")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_seed_alone_decides_the_model(dyck1, mode):
    def states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return torch.get_rng_state().tolist(), str(numpy_state), random.getstate()

    before = states()
    with mode():
        model = briefly(dyck1, seed=1)
    assert states() == before
    assert same_weights(model, briefly(dyck1, seed=1))
    assert not same_weights(model, briefly(dyck1, seed=2))


def test_one_seed_gives_train_and_sample_different_strings(trained_dyck1, dyck1):
    table = cl.evaluate(trained_dyck1, dyck1, dyck1.sample(10_000, seed=0)[:1000])
    assert not table.trained_on[table.length > 40].any()


def test_the_context_fits_the_longest_string(dyck1):
    string = "(" * 300 + ")" * 300
    assert briefly(dyck1, strings=[string], bos=True, steps=1)(string).shape == (1, 601, 2)


def test_only_the_status_task_takes_illegal_strings(dyck1):
    briefly(dyck1, strings=["()", "())"], task="status")
    with pytest.raises(cl.InputError, match=r"strings\[1\].*position 3"):
        cl.train(dyck1, strings=["()", "())"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strings": []}, "empty"),
        ({"layer": 2}, "did you mean 'layers'"),
        ({"heads": 5}, "does not divide"),
        ({"device": "abacus"}, "abacus"),
        ({"layers": 64, "width": 4096}, "above the limit"),
        ({"steps": 10**6, "snapshot_every": 1}, "less often"),
    ],
)
def test_bad_options_are_refused(dyck1, options, cause):
    with pytest.raises(cl.InputError, match=cause):
        cl.train(dyck1, **options)


def test_a_name_and_strings_may_be_given_in_order(dyck1):
    strings = dyck1.sample(20)
    with pytest.warns(cl.ShortfallWarning):
        model = cl.train("Dyck-1", strings, steps=5)
    assert same_weights(model, briefly(dyck1, strings=strings))


def test_snapshots_must_have_been_kept(trained_dyck1):
    with pytest.raises(cl.InputError, match="snapshot_every"):
        cl.snapshots(trained_dyck1)
