"""A twin holds nothing that training gave the model, or else it is refused."""

import copy

import pytest
import torch
from stock import BRIEFLY, HAS_HOOKED_TRANSFORMER, VOCAB, hugging_face_model, seeded, stock_model
from torch import nn

import counterlens as cl
from counterlens.subjects.binding import bind
from counterlens.subjects.untrained import twin_sources

TRAINED = 100  # added to every weight that training can change


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(16))

    def forward(self, values):
        return values * self.gain


class NormThatResets(Norm):
    def reset_parameters(self):
        nn.init.ones_(self.gain)


class Own(nn.Module):
    def __init__(self, norm=lambda: nn.LayerNorm(16), extra=None, tied=False):
        super().__init__()
        self.embed, self.pos = nn.Embedding(10, 16), nn.Embedding(64, 16)
        self.attn = nn.MultiheadAttention(16, 2, batch_first=True, add_bias_kv=True)
        self.norm, self.out = norm(), nn.Linear(16, 10)
        self.extra = None if extra is None else nn.Parameter(extra)
        if tied:
            self.out.weight = self.embed.weight

    def forward(self, ids):
        stream = self.embed(ids) + self.pos(torch.arange(ids.shape[1]))
        return self.out(self.norm(stream + self.attn(stream, stream, stream)[0]))


def fresh(seed=0, **options):
    with seeded(seed):
        return Own(**options)


@torch.no_grad()
def trained(model):
    for weight in model.parameters():
        if weight.requires_grad:
            weight += TRAINED + torch.linspace(0, 1, weight.numel()).view(weight.shape)
    return model


def sources_of(model, **fields):
    with bind(cl.Subject(model, vocab=VOCAB, **fields), cl.language("dyck1")) as bound:
        return twin_sources(bound)


def spreads(models):
    """Each weight's mean and standard deviation, over all of the models."""
    weights = [dict(model.named_parameters()) for model in models]
    return {
        name: torch.stack(torch.std_mean(torch.stack([own[name] for own in weights])))
        for name in weights[0]
    }


@pytest.mark.parametrize("options", [{}, {"norm": NormThatResets}, {"tied": True}])
def test_twins_are_drawn_as_the_model_was(options):
    source = sources_of(trained(fresh(**options)))[0]
    twins = [source.make(seed) for seed in range(30)]
    newborn = [fresh(seed, **options) for seed in range(30, 60)]
    torch.testing.assert_close(spreads(twins), spreads(newborn), atol=0.04, rtol=0.1)
    assert (twins[0].out.weight is twins[0].embed.weight) == ("tied" in options)
    assert torch.equal(source.make(1).embed.weight, twins[1].embed.weight)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"norm": Norm}, "norm.gain"),
        ({"extra": torch.zeros(4)}, "extra"),
        ({"extra": torch.tensor(1.0)}, "extra"),
    ],
)
def test_a_weight_that_nothing_initialises_is_refused_by_name(dyck1, options, name):
    subject = cl.Subject(trained(fresh(**options)), vocab=VOCAB)
    with pytest.raises(cl.InputError, match=f"'{name}' was initialised.*untrained="):
        cl.probe(subject, dyck1, 20)


def test_examine_goes_on_without_twins_and_says_why(dyck1):
    subject = cl.Subject(trained(fresh(norm=Norm)), vocab=VOCAB, hooks="attn")
    verdict = cl.examine(subject, dyck1, dyck1.sample(520, max_len=16), **BRIEFLY).verdicts.iloc[0]
    assert verdict.isna()["untrained"] and verdict.learned is not True
    assert verdict.readable is not True or "untrained=" in verdict.reason


def test_what_training_never_touched_is_kept():
    model = fresh(norm=Norm, extra=torch.arange(4.0))
    for fixed in (model.pos.weight, model.extra, model.norm.gain):
        fixed.requires_grad_(False)
    twin = sources_of(trained(model))[0].make(0)
    for name in ("pos.weight", "extra", "norm.gain"):
        assert torch.equal(twin.get_parameter(name), model.get_parameter(name))
    assert twin.embed.weight.max() < TRAINED / 10


def test_a_wholly_frozen_model_may_have_learned_its_positions():
    twin = sources_of(trained(fresh()).requires_grad_(False))[0].make(0)
    assert max(weight.max() for weight in twin.parameters()) < TRAINED / 10


@pytest.mark.parametrize(
    "make", [stock_model, hugging_face_model, lambda: hugging_face_model("mamba")]
)
def test_a_librarys_twins_keep_no_weight_and_one_kind_has_the_models_scale(make):
    model = make()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.5 + torch.linspace(0, 0.1, weight.numel()).view(weight.shape)
    own = dict(model.named_parameters())
    *schemes, own_scale = sources_of(model)
    for scheme in schemes:
        twin = scheme.make(0)
        assert not any(weight.allclose(own[name]) for name, weight in twin.named_parameters())
    largest = max(own, key=lambda name: own[name].numel())
    scaled = dict(own_scale.make(0).named_parameters())[largest]
    assert scaled.mean().item() == pytest.approx(own[largest].mean().item(), abs=0.05)


@pytest.mark.skipif(not HAS_HOOKED_TRANSFORMER, reason="a bridge's modules are not replaced")
def test_a_users_own_block_is_in_the_twin_and_is_reset():
    model = stock_model()
    model.blocks[0].ln1 = NormThatResets()
    twin = sources_of(trained(model))[0].make(0)
    assert torch.equal(twin.blocks[0].ln1.gain, torch.ones(16))
    model.blocks[0].ln1 = trained(Norm())
    with pytest.raises(cl.InputError, match=r"blocks\.0\.ln1\.gain.*untrained="):
        sources_of(model)


def test_a_hugging_face_model_with_other_modules_than_its_config_is_refused():
    model = hugging_face_model()
    model.transformer.h[0].mlp.act = nn.Tanh()
    with pytest.raises(cl.InputError, match=r"differ from.*config.*untrained="):
        sources_of(model)


def test_a_function_is_seeded_even_if_it_ignores_its_seed():
    state = torch.get_rng_state()
    (source,) = sources_of(trained(fresh(norm=Norm)), untrained=lambda seed: Own(norm=Norm))
    one, again, other = (source.make(seed).embed.weight for seed in (1, 1, 2))
    assert torch.equal(one, again) and not torch.equal(one, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("count", "n_sources"), [(1, 3), (5, 1)])
def test_a_few_checkpoints_join_fresh_twins_and_several_replace_them(count, n_sources):
    checkpoints = [fresh(seed) for seed in range(count)]
    given = checkpoints[0] if count == 1 else iter(checkpoints)
    sources = sources_of(trained(fresh()), untrained=given)
    assert len(sources) == n_sources
    assert list(map(sources[-1].make, range(sources[-1].count))) == checkpoints


def test_the_result_says_where_its_twins_came_from(dyck1, trained_dyck1):
    checkpoint = trained_dyck1.counterlens.twin(0).train()
    weights = copy.deepcopy(checkpoint.state_dict())
    subject = cl.Subject(trained_dyck1, untrained=checkpoint)
    result = cl.probe(subject, dyck1, 600, hooks="blocks.0.hook_resid_mid")
    assert result.subjects[0]["twins_from"] == [
        "the initialisation that train uses",
        "the untrained models given",
    ]
    assert checkpoint.training
    torch.testing.assert_close(checkpoint.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("untrained", "message"),
    [
        (lambda seed: fresh(0), "same weights for the seeds 0 and 1"),
        (lambda seed: Own().state_dict(), "gave a OrderedDict, where a model"),
        (lambda: Own(), "a function of one seed"),
        (lambda seed: nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10)), "another architecture"),
        ([nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10))], "another architecture"),
        ("step0.pt", "must be a model, a list of models, or a function"),
    ],
)
def test_twins_that_would_mislead_are_refused(dyck1, untrained, message):
    with pytest.raises(cl.InputError, match=message):
        cl.examine(cl.Subject(fresh(), vocab=VOCAB, untrained=untrained), dyck1, 20)
