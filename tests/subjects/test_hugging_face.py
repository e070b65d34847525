"""Hugging Face models and folders: the usual hooks, the model's own numbers, and no trace left."""

import copy
import io

import pytest
import sentencepiece
import torch
import transformers
from stock import (
    BOS,
    BRIEFLY,
    END,
    VOCAB,
    byte_tokenizer,
    forbid_network,
    hugging_face_model,
    ids_of,
    torch_hook_count,
)
from transformer_lens.model_bridge.sources import build_bridge_from_module

import counterlens as cl
from counterlens.subjects.backend.resume import rerun_for
from counterlens.subjects.binding import bind
from counterlens.subjects.bound import OUTPUTS

STRINGS = ["(())()", "()", "((()))()()", "()()", "(()())", "(()(()))"]
LAYERS = {"gpt2": "transformer.h", "gpt_neox": "gpt_neox.layers", "mamba": "backbone.layers"}
LAYERS |= {"opt": "model.decoder.layers", "llama": "model.layers", "gemma2": "model.layers"}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    forbid_network(monkeypatch)


def first_layer(model, family):
    return model.get_submodule(LAYERS[family])[0]


@pytest.mark.parametrize("family", LAYERS)
@torch.no_grad()
def test_the_usual_hooks_give_and_edit_the_models_own_stream(dyck1, family):
    model, hook = hugging_face_model(family), "blocks.0.hook_resid_post"
    subject = cl.Subject(model, vocab=VOCAB, prefix=BOS)
    runs = [model(ids_of(string, [BOS]), output_hidden_states=True) for string in STRINGS]
    after_first = 0 if family == "mamba" else 1  # Mamba does not list its embedding
    expected = torch.cat([run.hidden_states[after_first][0, 1:] for run in runs])
    vectors = cl.activations(subject, dyck1, STRINGS, hook=hook)[1]
    torch.testing.assert_close(vectors, expected, atol=1e-4, rtol=1e-4)

    deltas = torch.zeros(1, 7, 16)
    deltas[0, 3] = torch.linspace(-1, 1, 16)
    with bind(subject, dyck1) as bound:
        rerun = rerun_for(bound.backend, *bound.tokens(dyck1.encode(STRINGS[:1])), [hook])
        first, place = torch.zeros(1, dtype=int).numpy(), torch.tensor([3]).numpy()
        ((_, everywhere),) = rerun.everywhere(hook, first, deltas)
        ((_, at_token),) = rerun.at_tokens(hook, first, place, deltas[:, 3])
    with first_layer(model, family).register_forward_hook(lambda *call: call[-1] + deltas):
        edited = model(ids_of(STRINGS[0], [BOS])).logits
    torch.testing.assert_close(everywhere, edited, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(at_token[:, 0], edited[:, 3], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "mamba"])
def test_a_model_is_examined_and_left_exactly_as_found(dyck1, family, capfd):
    model = hugging_face_model(family).train()
    model.get_input_embeddings().requires_grad_(False)

    def state():
        weights = [(n, id(w), w.requires_grad, w.tolist()) for n, w in model.named_parameters()]
        parts = [(n, id(m), m.training, sorted(vars(m))) for n, m in model.named_modules()]
        return weights, parts, copy.deepcopy(vars(model.config)), torch_hook_count(model)

    before = state()
    subject = cl.Subject(model, vocab=VOCAB, readout="softmax", suffix=END)
    result = cl.examine(subject, dyck1, dyck1.sample(520, max_len=16), rivals=(), skip="harder")
    assert state() == before
    assert result.scores.hook.iloc[-1] == "blocks.1.hook_resid_post"
    assert not result.verdicts[["learned", "used"]].fillna(False).any(axis=None)
    assert len(result.heads) == (4 if family == "gpt2" else 0)
    assert family == "gpt2" or "no attention heads" in result.notes[0]
    assert capfd.readouterr().out == ""


def test_a_post_norm_opt_bridge_is_edited(dyck1):
    model = hugging_face_model("opt")
    bridge = build_bridge_from_module(model, "OPTForCausalLM", hf_config=model.config)
    effects = cl.intervene(cl.Subject(bridge, vocab=VOCAB), dyck1, dyck1.sample(520, max_len=16))
    assert "blocks.1.hook_attn_out" in set(effects.hook)
    assert effects.used.notna().any() and not effects.used.any()


def test_a_model_that_no_bridge_fits_is_read_by_its_submodules(dyck1):
    subject = cl.Subject(hugging_face_model("opt", word_embed_proj_dim=16), vocab=VOCAB)
    with bind(subject, dyck1) as bound:
        assert bound.hooks(None)[-1] in ("model.decoder.layers.1", "blocks.1.hook_resid_post")
        logits = bound.backend.run(ids_of("(())", [BOS]))
    torch.testing.assert_close(logits, subject.model(ids_of("(())", [BOS])).logits)


def test_a_users_own_hook_takes_effect(dyck1):
    model = hugging_face_model()
    first_layer(model, "gpt2").register_forward_hook(lambda *call: 0 * call[-1] + 1)
    subject = cl.Subject(model, vocab=VOCAB)
    assert (cl.activations(subject, dyck1, STRINGS, hook="blocks.1.hook_resid_pre")[1] == 1).all()


def test_submodules_may_be_named_in_place_of_hooks(dyck1):
    subject = cl.Subject(hugging_face_model(), vocab=VOCAB, hooks="transformer.h.?")
    scores = cl.probe(subject, dyck1, 50, kinds="regress").scores
    assert scores.hook.tolist() == ["transformer.h.0", "transformer.h.1"]


@pytest.mark.parametrize(
    ("config", "fields", "prefix"),
    [
        ({}, {}, (BOS,)),
        ({}, {"readout": "sigmoid"}, (BOS,)),
        ({}, {"prefix": ()}, ()),
        ({}, {"prefix": [4, 5]}, (4, 5)),
        ({"bos_token_id": 50256}, {}, ()),
        ({"bos_token_id": VOCAB["("]}, {}, ()),
    ],
)
def test_the_prefix_is_the_configs_bos_where_that_is_a_token(dyck1, config, fields, prefix):
    with bind(cl.Subject(hugging_face_model(**config), vocab=VOCAB, **fields), dyck1) as bound:
        assert bound.prefix == prefix


def test_a_model_made_from_a_config_takes_no_tokenizer_from_anywhere(dyck1, tmp_path, monkeypatch):
    byte_tokenizer(["()"]).save_pretrained(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cl.InputError, match="no tokenizer; give the ids"):
        cl.probe(hugging_face_model(), dyck1, STRINGS)
    named = hugging_face_model(name_or_path="someone/something")
    assert len(cl.evaluate(cl.Subject(named, vocab=VOCAB, task="lm"), dyck1, STRINGS)) == 6


def test_a_folder_brings_its_tokenizer_and_each_bracket_is_one_token(dyck1, tmp_path):
    tokenizer = byte_tokenizer(STRINGS * 5)
    assert len(tokenizer.encode("(())")) < 4
    hugging_face_model(vocab_size=300, bos_token_id=0).save_pretrained(tmp_path)
    with pytest.raises(cl.InputError, match=r"no tokenizer.*--vocab"):
        cl.probe(tmp_path, dyck1, STRINGS)
    tokenizer.save_pretrained(tmp_path)
    with bind(tmp_path, dyck1) as bound:
        tokens, _ = bound.tokens(dyck1.encode(["(())"]))
    assert tokenizer.convert_ids_to_tokens(tokens[0]) == ["<s>", *"(())"]
    assert bound.name == tmp_path.name


def test_sentencepiece_is_fed_no_spaces(dyck1, tmp_path):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["( ( ) ) x(y)z"] * 20),
        model_writer=trained,
        model_type="bpe",
        vocab_size=12,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    vocab = {pieces.id_to_piece(index): index for index in range(12)}
    tokenizer = transformers.LlamaTokenizer(vocab=vocab, merges=[("▁", "("), ("▁", ")")])
    assert tokenizer.tokenize("(") == ["▁("]
    subject = cl.Subject(hugging_face_model("llama", vocab_size=12), tokenizer=tokenizer)
    with bind(subject, dyck1) as bound:
        tokens, _ = bound.tokens(dyck1.encode(["(())"]))
    assert pieces.decode(tokens[0].tolist()) == "(())"


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_classifiers_folder_opens_as_a_classifier(dyck1, family, tmp_path):
    model = hugging_face_model(family, "SequenceClassification")
    model.save_pretrained(tmp_path)
    subject = cl.Subject(tmp_path, vocab=VOCAB, prefix=BOS, suffix=END, task="accept")
    with bind(subject, dyck1) as bound:
        corpus = dyck1.encode(STRINGS)
        found = bound.collect(corpus, [OUTPUTS])[OUTPUTS][corpus.starts]
    expected = torch.cat([model(ids_of(string, [BOS], [END])).logits for string in STRINGS])
    torch.testing.assert_close(found, expected.softmax(-1), atol=1e-5, rtol=0)


def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    hugging_face_model("llama", kind="SequenceClassification").model.save_pretrained(tmp_path)
    with pytest.raises(cl.InputError, match=r"lacks the weight 'lm_head\.weight'"):
        cl.Subject(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    for path, message in (
        (tmp_path, "cannot load the Hugging Face model"),
        (weights, "is a file; load the model yourself"),
        (tmp_path / "absent", "there is no folder"),
        ("./absent", "there is no folder"),
    ):
        with pytest.raises(cl.InputError, match=message):
            cl.Subject(path)


def test_an_unknown_name_gets_a_short_message(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(cl.InputError, match="cannot load the Hugging Face model") as error:
        cl.Subject("nobody/nothing")
    assert len(str(error.value)) < 300


def test_the_published_bounded_dyck_model_is_told_that_it_is_read_by_its_sigmoid(reference):
    language = cl.language("dyck-1-3", alphabet="ab")
    fields = {"vocab": {"a": 0, "b": 1}}
    right = cl.Subject(reference / "bounded-gpt2", readout="sigmoid", **fields)
    assert cl.recognition(right, language, language.sample(300, max_len=150))["recognition"] == 1
    result = cl.examine(cl.Subject(right.model, readout=0.3, **fields), language, 60, **BRIEFLY)
    assert "readout='sigmoid' it gets 100%" in result.notes[0]
