"""Any torch module is read as it would be on each string alone, or is refused."""

from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from stock import BRIEFLY, VOCAB, ids_of, seeded, torch_hook_count
from torch import nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

import counterlens as cl
from counterlens.subjects.binding import bind
from counterlens.subjects.bound import OUTPUTS

STRINGS = ["(())()", "()", "((()))()()", "()()", "(()())", "(()(()))"]


class Recurrent(nn.Module):
    def __init__(self, batch_first=True, bidirectional=False, finish=lambda logits: logits):
        super().__init__()
        self.embed = nn.Embedding(10, 6)
        self.lstm = nn.LSTM(6, 8, batch_first=batch_first, bidirectional=bidirectional)
        self.out, self.finish = nn.Linear(8 + 8 * bidirectional, 2), finish

    def forward(self, ids):
        return self.finish(self.out(self.lstm(self.embed(ids))[0]))


class Encoder(nn.Module):
    def __init__(self, batch_first=True, causal=True, positions=64):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.place = nn.Embedding(positions, 8) if positions else None
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.out, self.batch_first, self.causal = nn.Linear(8, 2), batch_first, causal

    def forward(self, ids):
        length, stream = ids.shape[self.batch_first], self.embed(ids)
        if self.place:
            stream = stream + self.place(torch.arange(length)).unsqueeze(1 - self.batch_first)
        mask = nn.Transformer.generate_square_subsequent_mask(length) if self.causal else None
        return self.out(self.encoder(stream, mask))


class Rooted(HookedRootModule):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(10, 6), nn.Linear(6, 2)
        self.hook_embed, self.hook_sum = HookPoint(), HookPoint()
        self.cfg = SimpleNamespace()
        self.setup()

    def forward(self, ids):
        return self.out(self.hook_sum(self.hook_embed(self.embed(ids)).cumsum(1)))


def made(kind, *arguments, **keywords):
    with seeded():
        return kind(*arguments, **keywords).eval()


def alone(model, hook, string, batch_first):
    """The hook's values and the logits, [pos, ...] each, with nothing of counterlens's."""
    seen = []
    with model.get_submodule(hook).register_forward_hook(lambda *call: seen.append(call[-1])):
        logits = model(ids_of(string) if batch_first else ids_of(string).T)
    values = seen[0][0] if isinstance(seen[0], tuple) else seen[0]
    return values.squeeze(1 - batch_first), logits.squeeze(1 - batch_first)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(
    ("kind", "options", "causal", "hooks"),
    [
        (Recurrent, {}, True, "embed lstm"),
        (Recurrent, {"bidirectional": True}, False, "embed lstm"),
        (Encoder, {}, True, "embed encoder.layers.0 encoder.layers.1"),
        (Encoder, {"causal": False}, False, "embed encoder.layers.0 encoder.layers.1"),
        (
            Encoder,
            {"causal": False, "positions": 0},
            False,
            "embed encoder.layers.0 encoder.layers.1",
        ),
    ],
)
def test_torchs_layers_are_read_in_either_order(dyck1, kind, options, causal, hooks, batch_first):
    model = made(kind, batch_first, **options)
    subject, last = cl.Subject(model, vocab=VOCAB, readout="sigmoid"), hooks.split()[-1]
    with bind(subject, dyck1) as bound:
        assert (bound.backend.causal, bound.hooks(None)) == (causal, hooks.split())
        found = bound.collect(dyck1.encode(STRINGS), [last, OUTPUTS])
    values, logits = zip(*(alone(model, last, s, batch_first) for s in STRINGS), strict=True)
    torch.testing.assert_close(found[last], torch.cat(values), atol=1e-5, rtol=0)
    torch.testing.assert_close(found[OUTPUTS], torch.cat(logits).sigmoid(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("batch_first", [True, False])
def test_an_edit_lands_on_its_string_and_token(dyck1, batch_first):
    model = made(Recurrent, batch_first)
    delta = torch.zeros(3, 7, 8)
    delta[1, 4] = 1
    with bind(cl.Subject(model, vocab=VOCAB), dyck1) as bound:
        backend = bound.backend
        edited = backend.run(backend.trial, [("lstm", lambda values: values + delta)])
        change = edited - backend.run(backend.trial)
    torch.testing.assert_close(change, delta @ model.out.weight.T, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("kind", "hooks"),
    [
        (Recurrent, ["embed", "lstm"]),
        (Rooted, ["hook_embed", "hook_sum"]),
        (Encoder, ["embed", "encoder.layers.0", "encoder.layers.1"]),
    ],
)
def test_a_module_gets_probes_twins_and_edits_and_is_left_as_found(dyck1, kind, hooks):
    model = made(kind).train()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    strings = dyck1.sample(520, max_len=16)
    result = cl.examine(cl.Subject(model, vocab=VOCAB), dyck1, strings, rivals=(), device="cpu")
    assert result.scores.hook.tolist() == result.effects.hook.unique().tolist() == hooks
    assert (result.scores.twins >= 3).all()
    assert not result.verdicts[["learned"]].fillna(False).any(axis=None)
    assert result.heads.empty and "heads" in result.notes[0] and "submodules" in result.notes[0]
    assert model.training and torch_hook_count(model) == 0
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "finish",
    [
        lambda logits: (logits, None),
        lambda logits: [logits],
        lambda logits: {"loss": None, "logits": logits},
        lambda logits: SimpleNamespace(logits=logits),
        lambda logits: logits.log_softmax(-1),
    ],
)
def test_logits_are_found_and_never_probed_by_default(dyck1, finish):
    model = made(Recurrent, finish=finish)
    with bind(cl.Subject(model, vocab=VOCAB), dyck1) as bound:
        assert (bound.backend.logits_shape, bound.hooks(None)) == ((1, 2), ["embed", "lstm"])


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda logits: logits.flatten(0, 1), r"logits of shape \[21, 2\]; wrap it"),
        (lambda logits: logits.mT, r"logits of shape \[3, 2, 7\]; wrap it"),
        (lambda logits: {"scores": logits}, "no logits; wrap it"),
        (lambda logits: logits.argmax(-1), "no logits; wrap it"),
        (lambda logits: logits - logits.mean((0, 1)), "depends on the other strings"),
        (lambda logits: logits + torch.rand_like(logits), "is random"),
        (lambda logits, lengths: logits, "cannot be run on token ids.*lengths"),
    ],
)
def test_what_could_be_misread_is_refused(dyck1, finish, message):
    model = made(Recurrent, finish=finish)
    with seeded(), pytest.raises(cl.InputError, match=message):
        cl.probe(cl.Subject(model, vocab=VOCAB), dyck1, STRINGS)
    assert torch_hook_count(model) == 0


def test_a_module_that_takes_two_orders_at_once_is_refused(dyck1):
    """Ids with the batch first, into a layer that was left at torch's default, and turned back."""
    model = made(Recurrent, batch_first=False, finish=lambda logits: logits.cumsum(1))
    with pytest.raises(cl.InputError, match=r"\[batch, pos\] or as \[pos, batch\]"):
        cl.probe(cl.Subject(model, vocab=VOCAB), dyck1, STRINGS)


def test_a_submodule_that_gives_a_named_tuple_can_be_edited(dyck1):
    Pair = namedtuple("Pair", "values extra")

    class Paired(nn.Module):
        def forward(self, values):
            return Pair(values.cumsum(1), None)

    class Unpaired(nn.Module):
        def forward(self, pair):
            return pair.values[..., :2]

    model = made(lambda: nn.Sequential(nn.Embedding(10, 4), Paired(), Unpaired()))
    with bind(cl.Subject(model, vocab=VOCAB), dyck1) as bound:
        assert not bound.backend.run(bound.backend.trial, [("1", torch.zeros_like)]).any()


@pytest.mark.parametrize(("positions", "room"), [(20, 19), (128, 127), (300, 299), (0, None)])
def test_a_modules_context_is_found_by_trial(dyck1, positions, room):
    subject = cl.Subject(made(Encoder, positions=positions), vocab=VOCAB, prefix=1)
    with bind(subject, dyck1) as bound:
        assert bound.max_len == room


def test_strings_are_sampled_within_a_modules_context_and_longer_ones_are_named(dyck1):
    subject = cl.Subject(made(Encoder, positions=12), vocab=VOCAB, readout="sigmoid")
    assert cl.evaluate(subject, dyck1, 100).length.max() == 12
    with pytest.raises(cl.InputError, match=r"strings\[1\] has 14 tokens.*at most 12"):
        cl.evaluate(subject, dyck1, ["()", "()" * 7])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"vocab": VOCAB, "hooks": "lsmt"}, "no hook 'lsmt'; did you mean 'lstm'"),
        ({"vocab": {"(": 0, ")": 12}}, "an embedding has 10 rows, and no 12"),
        ({}, "no tokenizer; give the ids"),
    ],
)
def test_a_mistake_says_what_to_do(dyck1, fields, message):
    with pytest.raises(cl.InputError, match=message):
        cl.examine(cl.Subject(made(Recurrent), **fields), dyck1, STRINGS)


def test_hooks_are_gone_after_an_error_in_the_middle_of_the_work(dyck1):
    def fail_on_many_strings(logits):
        if len(logits) > 3:
            raise MemoryError
        return logits

    model = made(Recurrent, finish=fail_on_many_strings).train()
    with pytest.raises(MemoryError):
        cl.examine(cl.Subject(model, vocab=VOCAB, readout="sigmoid"), dyck1, 50, **BRIEFLY)
    assert model.training and torch_hook_count(model) == 0
    assert torch.is_grad_enabled() and torch.backends.mha.get_fastpath_enabled()
