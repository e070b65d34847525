"""The quick part of `make validate`."""

import cases
import pytest
from scipy.stats import binom

SEED = 500
QUICK = [
    cases.trained("dyck1", SEED),
    cases.trained("shuffle2", SEED),
    cases.language_model(None, SEED),
    *cases.plantings("dyck1", SEED),
    *cases.plantings("shuffle2", SEED),
    pytest.param(cases.compiled("dyck1", SEED), marks=pytest.mark.slow),
]


def wrong(case):
    return [answer for *answer, is_wrong in cases.wrong_answers(case, case.examine()) if is_wrong]


@pytest.mark.parametrize("case", QUICK, ids=lambda case: case.family)
def test_a_known_answer(case):
    assert not wrong(case)


@pytest.mark.parametrize("case", cases.published(SEED), ids=lambda case: case.family)
def test_a_published_model(reference, case):
    assert not wrong(case)


def test_models_that_were_never_trained():
    narrow = [case for index, case in enumerate(cases.never_trained(16, SEED)) if index % 4 < 2]
    found = [answer for case in narrow for answer in wrong(case)]
    assert {name for _, name, _ in found} <= {"learned"}
    assert len(found) <= binom.ppf(0.99, 2 * len(narrow), 0.05)
