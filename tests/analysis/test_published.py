"""The authors' checkpoints against the figures in their repository."""

import pytest

import counterlens as cl
from counterlens.experiments.reproduce import LAST_LAYER, PROBE_LAYERS, PUBLISHED


def released(reference, name):
    language = cl.language(name)
    model = cl.import_checkpoint(
        reference / name / "model.pt", language, heads=PUBLISHED[name].heads
    )
    return model, language, cl.read_strings(reference / name / "train.txt", language)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_table(reference, name):
    scores = cl.probe(*released(reference, name), hooks=LAST_LAYER, counters=[0], baselines=(),
                      probe_layers=PROBE_LAYERS, protocol="published").scores  # fmt: skip
    gaps = scores.score - list(PUBLISHED[name].accuracy)
    assert gaps.min() >= -0.01
    assert abs(gaps[0]) <= 0.02


def test_the_published_protocol_scores_padding_and_gives_no_verdict(reference):
    row = cl.probe(
        *released(reference, "dyck1"), hooks=LAST_LAYER, protocol="published"
    ).scores.iloc[0]
    assert (row.protocol, row.rows) == ("published", 10_000 * 50 // 5)
    assert row.majority == pytest.approx(0.40, abs=0.01)
    assert row.control == pytest.approx(PUBLISHED["dyck1"].control, abs=0.005)
    assert row[["readable", "learned"]].isna().all()


def test_the_released_dyck1_model_stores_depth_per_position(reference):
    targets = ("depth", "depth_per_position")
    result = cl.probe(*released(reference, "dyck1"), hooks=LAST_LAYER, targets=targets)
    scores = result.scores.set_index("target")
    assert scores.r2["depth_per_position"] >= 0.98
    assert scores.r2["depth"] == pytest.approx(0.45, abs=0.03)
    assert not scores.readable["depth"]
    assert set(result.verdicts.stored_as) == {"depth_per_position"}
