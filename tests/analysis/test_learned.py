"""The test against untrained twins."""

import copy

import foreign
import numpy as np
import pandas as pd
import pytest
from planted import MIDDLE, depth, planted
from scipy import stats

import counterlens as cl
from counterlens.analysis.probing.learned import LAST_LOOK, LOOKS, decide

VOCAB = {"(": 0, ")": 1}


def sequentially(error, twins, tests):
    for count in LOOKS:
        if (verdict := decide(error, list(twins[:count]), tests, count == LAST_LOOK)) is not None:
            return verdict, count
    raise AssertionError("the last look must decide")


def test_the_bound_is_students_prediction_bound():
    twins = [-2.0, -2.3, -1.8, -2.1, -2.4]
    level = LOOKS[5][0] / 3
    bound = np.mean(twins) - stats.t.ppf(1 - level, 4) * np.std(twins, ddof=1) * np.sqrt(1.2)
    assert decide(bound - 1e-6, twins, 3, last=False) is True
    assert decide(bound + 1e-6, twins, 3, last=False) is None


@pytest.mark.parametrize("tests", [1, 4])
def test_stopping_early_keeps_false_yeses_under_five_percent(tests):
    draws = np.random.default_rng(0).normal(size=(8000, 1 + LAST_LOOK))
    verdicts, counts = zip(*(sequentially(d[0], d[1:], tests) for d in draws), strict=True)
    assert 0.02 < np.mean(verdicts) * tests < 0.05
    assert np.mean(counts) < 5


def test_a_clear_lead_is_found():
    draws = np.random.default_rng(0).normal(size=(500, 1 + LAST_LOOK))
    assert np.mean([sequentially(d[0] - 6, d[1:], 2)[0] for d in draws]) > 0.98


def test_untrained_is_the_mean_of_twins_probed_as_the_model_is(dyck1):
    twins = [foreign.OwnTransformer(2, 16, 1) for _ in range(5)]
    options = {"hooks": "blocks.0", "every_row": True, "baselines": ("majority", "token_position")}
    alone = [
        cl.probe(cl.Subject(t, vocab=VOCAB), dyck1, 600, **options).scores.score.item()
        for t in twins[:3]
    ]
    options["baselines"] += ("untrained",)
    subject = cl.Subject(foreign.OwnTransformer(2, 16, 1), vocab=VOCAB, untrained=twins)
    row = cl.probe(subject, dyck1, 600, **options).scores.iloc[0]
    assert (row.untrained, row.untrained_sd) == pytest.approx(
        (np.mean(alone), np.std(alone, ddof=1)), abs=0.004
    )


def test_a_model_must_beat_a_given_checkpoint_as_well_as_fresh_twins(dyck1, trained_dyck1):
    step_0 = trained_dyck1.counterlens.twin(0)
    for given, learned in ((step_0, True), (copy.deepcopy(trained_dyck1), False)):
        result = cl.probe(cl.Subject(trained_dyck1, untrained=given), dyck1, 1000, hooks=MIDDLE)
        assert result.verdicts.learned.any() == learned and result.verdicts.twins.item() > 3
        assert "given" in result.models.twins_from.item()


def test_twins_at_the_ceiling_cannot_tell(dyck1):
    subject = cl.Subject(
        planted(dyck1, depth), untrained=lambda seed: planted(dyck1, depth, seed=seed)
    )
    row = cl.probe(subject, dyck1, 600, hooks=MIDDLE).verdicts.iloc[0]
    assert row.readable and row.learned is pd.NA and "almost perfectly" in row.reason
