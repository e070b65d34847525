"""Documents through a model's own tokenizer, from Python and from the command line."""

import json
import random

import pytest
import torch
from stock import byte_tokenizer, forbid_network, hugging_face_model

import counterlens as cl
from counterlens.cli import main

HOOK = "blocks.0.hook_resid_post"


def nested(rng, depth=0):
    if depth > 3 or (depth and rng.random() < 0.4):
        return rng.choice([1, 20, "é", None])
    items = [nested(rng, depth + 1) for _ in range(rng.randint(1, 2))]
    return items if rng.random() < 0.5 else dict(zip("ab", items, strict=False))


DOCUMENTS = [json.dumps(nested(random.Random(seed)), ensure_ascii=False) for seed in range(150)]
TOKENIZER = byte_tokenizer(DOCUMENTS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    forbid_network(monkeypatch)
    monkeypatch.chdir(tmp_path)
    hugging_face_model(vocab_size=len(TOKENIZER), bos_token_id=0).save_pretrained("theirs")
    TOKENIZER.save_pretrained("theirs")
    return tmp_path


def test_rows_are_the_models_own_tokens_with_the_balance_after_each():
    document = '{"a": [[1, 20]], "b": {"a": [null]}}'
    subject = cl.Subject("theirs")
    rows, vectors = cl.activations(subject, cl.text(), [document], hook=HOOK)
    ids = TOKENIZER.encode(document)
    read = [TOKENIZER.decode(ids[: count + 1]) for count in range(len(ids))]
    assert rows.depth.tolist() == [
        sum(map(part.count, "[{")) - sum(map(part.count, "]}")) for part in read
    ]
    assert rows.depth.diff().min() < -1  # a token closes several brackets
    assert set(rows.string) == {document}
    states = subject.model(torch.tensor([[0, *ids]]), output_hidden_states=True).hidden_states
    torch.testing.assert_close(vectors, states[1][0, 1:], atol=1e-4, rtol=0)


def test_text_is_probed_and_the_rest_is_left_out_with_its_reason(folder, capsys):
    (folder / "documents.txt").write_text("\n".join(DOCUMENTS), encoding="utf-8")
    flags = f"--language text --pairs [] --strings documents.txt --hooks {HOOK} --out out --rivals"
    main(f"examine theirs {flags}".split())
    result = cl.load_result("out")
    verdict = result.verdicts.iloc[0]
    assert verdict.isna()[["recognition", "used"]].all() and "real text" in verdict.reason
    assert "real text" in result.notes[0] and "real text" in capsys.readouterr().out
    again = cl.probe("theirs", cl.text("[]"), DOCUMENTS, hooks=HOOK).verdicts.iloc[0]
    assert (again.score, again.untrained) == (verdict.score, verdict.untrained)


def test_a_document_that_is_too_long_is_named(folder, capsys):
    documents = ["[1]", "", "[20]", "[" * 500]
    (folder / "documents.txt").write_text("\n".join(documents))
    with pytest.raises(SystemExit):
        main(["examine", "theirs", "--language", "text", "--strings", "documents.txt"])
    assert "documents.txt, line 4 has" in capsys.readouterr().err
    with pytest.raises(cl.InputError, match=r"at most 63 tokens.*strings\[2\] has"):
        cl.examine("theirs", cl.text(), filter(None, documents))


def test_what_text_cannot_do_is_refused(trained_dyck1):
    small = cl.Subject(hugging_face_model(), tokenizer=TOKENIZER)
    for function, model, documents, message in (
        (cl.probe, "theirs", None, "text cannot be sampled"),
        (cl.probe, small, DOCUMENTS, "has only 10 tokens; give its own"),
        (cl.probe, trained_dyck1, DOCUMENTS, "text is for pretrained models"),
        (cl.evaluate, "theirs", DOCUMENTS, "nothing to recognise"),
        (cl.intervene, "theirs", DOCUMENTS, "real text"),
    ):
        with pytest.raises(cl.InputError, match=message):
            function(model, cl.text(), documents)
