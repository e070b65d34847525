"""Every public function accepts ordinary values, and answers any other with an InputError."""

import inspect
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from stock import VOCAB, Counting, forbid_network, next_token_logits

import counterlens as cl
from counterlens import options

FIXTURES = Path(__file__).parent / "fixtures"
STRINGS = cl.language("dyck1").sample(12, min_len=6, max_len=8)
ODD = [
    *(None, True, -1, 0, 2.5, float("nan"), 10**30, "", "?", "\0", b"()", Path("absent"), object()),
    *([], [None], [[1]], [-1, 2.5], {}, {"a": object()}, {1: 2}, {None}, int, lambda: None),
    *(np.array(1.5), np.zeros((2, 2)), torch.zeros(2), pd.DataFrame({"a": [1]}), pd.NA, cl.text()),
]


class Accepted(Exception):
    """Raised in place of the long work, which must come after every check."""


@pytest.fixture(scope="module")
def model():
    with pytest.warns(cl.ShortfallWarning):
        return cl.train("dyck1", STRINGS, steps=1, width=4, heads=1, snapshot_every=1)


@pytest.fixture(scope="module")
def result():
    return cl.load_result(FIXTURES / "result-v2")


@pytest.fixture
def calls(model, result, tmp_path, monkeypatch):
    """For each public function, arguments that it accepts."""

    def stop(*_, **__):
        raise Accepted

    forbid_network(monkeypatch)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("counterlens.subjects.bound.BoundModel.collect", stop)
    monkeypatch.setattr("counterlens.models.train.Network", stop)
    monkeypatch.setattr("counterlens.models.tracr._load_jax", stop)
    monkeypatch.setattr("counterlens.models.checkpoint._check_fit", stop)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("strings.txt").write_text("()\n")
    shutil.copytree(FIXTURES / "model-v1", "model")
    shutil.copytree(FIXTURES / "result-v2", "result")
    counting = cl.Subject(Counting(next_token_logits), vocab=VOCAB, readout="softmax")
    quick = {"model": counting, "language": "dyck1", "strings": STRINGS}
    brief = {"language": "dyck1", "strings": STRINGS, "baselines": "majority"}

    def subject(**fields):
        return cl.examine(cl.Subject(**fields), "dyck1", STRINGS)

    subject.__signature__ = inspect.signature(cl.Subject)
    return {
        "activations": (cl.activations, quick | {"hook": "stream"}),
        "compare": (cl.compare, brief | {"models": {"a": counting}}),
        "compile_tracr": (cl.compile_tracr, {"language": "dyck1"}),
        "concat": (cl.concat, {"results": [result]}),
        "counter_sites": (cl.counter_sites, {"model": model}),
        "dashboard": (cl.dashboard, {"result": result}),
        "edit": (cl.edit, quick | {"hook": "stream"}),
        "errors": (cl.errors, quick | brief),
        "evaluate": (cl.evaluate, quick),
        "examine": (cl.examine, brief | {"models": counting}),
        "heads": (cl.heads, quick | {"model": model}),
        "import_checkpoint": (cl.import_checkpoint, {"path": "x", "language": "dyck1", "heads": 1}),
        "intervene": (cl.intervene, quick),
        "language": (cl.language, {"name": "dyck1"}),
        "load": (cl.load, {"path": "model"}),
        "load_result": (cl.load_result, {"path": "result"}),
        "probe": (cl.probe, quick | brief),
        "read_strings": (cl.read_strings, {"path": "strings.txt", "language": "dyck1"}),
        "recognition": (cl.recognition, quick),
        "save": (cl.save, {"model": model, "path": "model", "overwrite": True}),
        "snapshots": (cl.snapshots, {"model": model}),
        "text": (cl.text, {}),
        "train": (cl.train, {"language": "dyck1", "strings": STRINGS}),
        "Subject": (subject, {"model": counting.model, "vocab": VOCAB}),
        "Result.save": (result.save, {"path": "result", "overwrite": True}),
        "Result.lens": (result.lens, {"hook": result.scores.hook[0]}),
        "Result.adding": (lambda effects: result.adding(effects=effects), {}),
        "Result.with_axes": (lambda width: result.with_axes(width=width).verdicts, {}),
    }


FUNCTIONS = [name for name in cl.__all__ if inspect.isfunction(getattr(cl, name))]
METHODS = ["Result.save", "Result.lens", "Result.adding", "Result.with_axes"]


@pytest.mark.parametrize("name", [*FUNCTIONS, "Subject", *METHODS])
def test_any_value_is_accepted_or_gets_an_input_error(calls, name):
    function, usual = calls[name]
    raw = []
    for argument in inspect.signature(function).parameters:
        for value in ODD:
            try:
                with warnings.catch_warnings(action="ignore"):
                    function(**usual | {argument: value})
            except (cl.InputError, Accepted):
                pass
            except Exception as error:
                raw.append(f"{argument}={value!r:.30}: {error!r:.100}")
    assert not raw, "\n".join(raw)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("train", {"strings": np.int64(20), "width": np.int32(8), "heads": torch.tensor(2)}),
        ("train", {"strings": np.array(STRINGS), "device": torch.device("cpu"), "seed": None}),
        ("train", {"language": "Dyck-1", "strings": pd.Series(STRINGS), "bos": np.True_}),
        ("probe", {"strings": 600, "targets": None, "counters": np.arange(1), "seed": np.uint8(3)}),
        ("probe", {"strings": map(list, STRINGS), "probe_layers": range(1, 3), "hooks": "str*"}),
        ("probe", {"strings": set(STRINGS), "kinds": {"regress"}, "counters": np.int64(0)}),
        ("probe", {"targets": np.array(["depth"]), "hooks": pd.Series(["stream"]), "rivals": []}),
        ("examine", {"out": "~/out", "skip": "heads", "methods": iter(["swap"])}),
        (
            "errors",
            {"fit_max_length": np.int64(6), "strings": cl.language("dyck1").sample(22, max_len=8)},
        ),
        ("intervene", {"targets": "depth", "methods": ["steer"], "counters": 0}),
        ("edit", {"by": np.float32(2), "position": np.int64(3), "counter": torch.tensor(0)}),
        ("compile_tracr", {"max_len": np.int64(8)}),
        ("Subject", {"prefix": 1, "suffix": np.array([2]), "readout": np.float32(0.1)}),
        ("Subject", {"prefix": torch.tensor([1]), "vocab": {"(": torch.tensor(7), ")": 3}}),
        ("Subject", {"trained_on": np.array(STRINGS), "suffix": np.int64(2), "hooks": "stream"}),
        ("save", {"path": Path("~/saved"), "overwrite": np.False_}),
        ("load", {"path": "~/model"}),
    ],
    ids=lambda given: given if isinstance(given, str) else " ".join(given),
)
def test_ordinary_values_are_accepted(calls, name, changes):
    function, usual = calls[name]
    try:
        function(**usual | changes)
    except Accepted:
        assert name not in ("save", "load")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_spells_out_and_explains_its_arguments(name):
    function = getattr(cl, name)
    kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
    assert kinds.isdisjoint({inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL})
    assert function.__doc__


@pytest.mark.parametrize(
    ("function", "record"),
    [
        (cl.train, options.TrainOptions),
        (cl.probe, options.ProbeOptions),
        (cl.compare, options.ProbeOptions),
        (cl.examine, options.ExamineOptions),
        (cl.intervene, options.InterveneOptions),
        (cl.evaluate, options.Computed),
        (cl.recognition, options.Computed),
        (cl.activations, options.Computed),
        (cl.heads, options.Computed),
        (cl.edit, options.Computed),
        (cl.errors, options.Computed),
    ],
    ids=lambda given: given.__name__,
)
def test_python_has_the_defaults_of_the_command_line_and_of_sweeps(function, record):
    parameters = inspect.signature(function).parameters
    assert {name: parameters[name].default for name in record.model_fields} == dict(record())


def test_a_call_that_does_not_fit_names_the_argument():
    with pytest.raises(cl.InputError, match="probe has no argument 'hook'; did you mean 'hooks'"):
        cl.probe(None, "dyck1", hook="stream")
    with pytest.raises(cl.InputError, match=r"activations: missing a required .*'hook'"):
        cl.activations(None, "dyck1")
