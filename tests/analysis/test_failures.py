import numpy as np
import pytest

import counterlens as cl


def test_the_tables_add_up_to_the_score(shuffle2, trained_shuffle2):
    errors = cl.errors(trained_shuffle2, shuffle2, shuffle2.sample(800), counters=[1])
    best = errors.result.scores.set_index("hook").loc[errors.overall.hook.item()]
    for table in (errors.by_depth, errors.by_position, errors.by_length, errors.by_change):
        assert table.rows.sum() == best.rows
        for column in ("score", "majority", "token_position", "untrained"):
            assert np.average(table[column], weights=table.rows) == pytest.approx(best[column])
    confusion = errors.confusion.loc[1]
    right = sum(
        confusion.loc[depth, depth] for depth in confusion.columns if depth in confusion.index
    )
    assert right / best.rows == pytest.approx(best.score)
    assert errors.worst.mistakes.is_monotonic_decreasing
    worst = errors.worst.iloc[0]
    depth, decoded = (np.array(text.split(), dtype=int) for text in (worst.depth, worst.decoded))
    assert depth.tolist() == shuffle2.counters(worst.string)[:, 1].tolist()
    assert (depth != decoded).sum() == worst.mistakes


def test_a_depth_never_fitted_counts_as_an_error(dyck1, tracr_dyck1):
    strings = dyck1.sample(600, sampler="deep")
    last = f"blocks.{tracr_dyck1.cfg.n_layers - 1}.hook_resid_post"
    errors = cl.errors(tracr_dyck1, dyck1, strings, fit_max_depth=8, hooks=last, baselines=())
    by_depth = errors.by_depth
    assert errors.overall.scored_on.item() == "deeper"
    assert errors.overall.rows.item() == sum(int((dyck1.counters(s) > 8).sum()) for s in strings)
    assert errors.overall.fit_limit.item() == 8
    assert (by_depth.error[by_depth.depth > 8] == 1).all()
    assert (by_depth.error[by_depth.depth <= 8] < 0.02).all()
    assert (by_depth.model_accuracy == 1).all()
    verdict = errors.result.verdicts.iloc[0]
    assert verdict[["readable", "learned"]].isna().all() and "cannot name a depth" in verdict.reason


def test_the_figure_for_longer_strings_is_that_of_the_positions_never_fitted(dyck1, trained_dyck1):
    strings = dyck1.sample(1200)
    errors = cl.errors(trained_dyck1, dyck1, strings, fit_max_length=32, baselines="majority")
    by_position, overall = errors.by_position, errors.overall.iloc[0]
    beyond = by_position[by_position.position > 32]
    assert overall.rows == sum(max(len(text) - 32, 0) for text in strings) == beyond.rows.sum()
    assert overall.score == pytest.approx(np.average(beyond.score, weights=beyond.rows))
    assert overall.score == pytest.approx(errors.result.verdicts.score.item())
    assert overall.score < by_position.score[by_position.position <= 32].min()


def test_scored_strings_are_never_fitted_on(shuffle2, trained_shuffle2):
    strings = shuffle2.sample(300)
    errors = cl.errors(trained_shuffle2, shuffle2, strings, test_strings=strings[:50], baselines=())
    assert (errors.overall.rows == sum(map(len, strings[:50]))).all()
    changed = errors.by_change.query("counter == 0 and changed").rows.item()
    assert changed == sum(text.count("(") + text.count(")") for text in strings[:50])
    with pytest.raises(cl.InputError, match="every string is within the bound"):
        cl.errors(trained_shuffle2, shuffle2, strings, fit_max_length=50)
