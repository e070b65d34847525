from dataclasses import replace

import plotly.graph_objects as go
import plotly.io
import pytest

from counterlens import InputError, concat, plots

SWEEP_FIGURES = {"score_by_axis", "targets_by_setting"}
ONE = {"model": "trained", "language": "dyck1"}
LINEAR = {"target": "depth", "kind": "classify", "probe_layers": 1}


def named(figure, name):
    [trace] = (
        t for t in figure.data if t.name == name and t.opacity is None and t.y[0] is not None
    )
    return trace


def rows_of(table, **where):
    return table.query(" and ".join(f"{name} == {value!r}" for name, value in where.items()))


@pytest.mark.parametrize("name", plots.__all__)
def test_every_figure_is_a_valid_figure_and_leaves_plotly_alone(name, full, swept):
    default = plotly.io.templates.default
    where = {} if name == "score_by_change" else {"language": "dyck1"}
    figure = getattr(plots, name)(swept if name in SWEEP_FIGURES else full, **where)
    assert isinstance(figure, go.Figure) and figure.data
    assert plotly.io.templates.default == default


def test_score_by_hook_draws_scores_intervals_and_grey_dashed_baselines(full):
    figure = plots.score_by_hook(full, **ONE, **LINEAR)
    rows = rows_of(full.scores, **ONE, **LINEAR)
    line = named(figure, "trained")
    assert list(line.y) == list(rows.score)
    assert list(line.error_y.array) == pytest.approx(list(rows.high - rows.score))
    assert list(line.error_y.arrayminus) == pytest.approx(list(rows.score - rows.low))
    assert figure.layout.xaxis.ticktext == ("0 pre", "0 mid", "0 post")
    assert figure.layout.yaxis.range == pytest.approx((0, 1), abs=0.05)
    twin = named(figure, "untrained twin")
    assert list(twin.y) == list(rows.untrained) and twin.line.dash != "solid"


def test_a_negative_r2_stays_in_view(full):
    result = replace(full, scores=full.scores.assign(score=-0.4))
    assert plots.score_by_hook(result, **ONE, **LINEAR).layout.yaxis.range[0] < -0.4


def test_hooks_keep_their_running_order_past_ten_layers(invent):
    figure = plots.score_heatmap(invent(layers=12, counters=6, whole=False), **LINEAR)
    assert figure.layout.yaxis.ticktext[-5:] == ("9 post", "10 mid", "10 post", "11 mid", "11 post")
    assert len(figure.data[0].z[0]) == 6


@pytest.mark.parametrize(("protocol", "marks"), [("strict", ["", "✓"]), ("published", ["?", "?"])])
def test_the_heat_map_marks_readable_and_undecided_cells(invent, protocol, marks):
    cells = plots.score_heatmap(invent(protocol=protocol, whole=False), **LINEAR).data[0].text
    assert [row[0][5:] for row in cells[:2]] == marks


def test_a_selection_does_not_change_a_colour(invent):
    result = concat([invent(name, whole=False) for name in ("mine", "yours")])
    both = plots.score_by_hook(result, counter=0, **LINEAR)
    alone = plots.score_by_hook(result, counter=0, model="yours", **LINEAR)
    assert named(alone, "yours").line.color == named(both, "yours").line.color
    assert named(both, "yours").line.color != named(both, "mine").line.color


def test_tracr_sites_are_marked_at_their_hooks(full):
    rings = named(plots.score_by_hook(full, model="tracr", language="dyck1", **LINEAR), "sites")
    assert dict(zip(rings.text, rings.x, strict=True)) == {"counts": 2, "scalar": 3, "one-hot": 4}


def test_score_by_size_takes_the_hook_that_validation_chose(full):
    where = ONE | {"target": "depth", "kind": "classify"}
    rows = rows_of(full.scores, hook="blocks.0.hook_resid_mid", **where)
    figure = plots.score_by_size(full, **where)
    for name, column in {"trained": "score", "control": "control"}.items():
        assert list(named(figure, name).y) == list(rows[column])
    assert list(named(figure, "selectivity").y) == list(rows.selectivity)


def test_score_by_size_passes_over_a_hook_with_one_size(full):
    scores = full.scores.query("probe_layers == 1 or hook == 'blocks.0.hook_resid_post'")
    figure = plots.score_by_size(replace(full, scores=scores), **ONE, kind="classify")
    assert len(named(figure, "trained").y) == 2


def test_targets_are_ranked_by_r2_above_the_lookup_table(full):
    figure = plots.target_ranking(full, **ONE)
    assert figure.layout.xaxis.ticktext == ("depth", "depth_per_<br>position")
    assert figure.data[0].text[0] == ["0.50 (2)", "<b>0.90 (1)</b>"]
    assert figure.data[0].text[-1] == ["0.25", "0.25"]


def test_effects_tell_used_from_unused_from_unknown(full):
    figure = plots.effect_by_hook(full, target="depth", **ONE)
    no, yes, unknown = (
        next(figure.select_traces({"name": f"steer, used: {verdict}"}))
        for verdict in ("no", "yes", "cannot tell")
    )
    assert (yes.y, yes.marker.symbol, no.marker.symbol) == ((0.8,), "circle", "circle-open")
    assert unknown.opacity < no.opacity
    assert set(named(figure, "placebo").y) == {0.01}


def test_heads_that_count_are_ticked_and_idle_ones_left_out(full):
    assert plots.head_roles(full, **ONE).layout.yaxis.ticktext[0] == "✓ layer 0 head 0"
    idle = full.heads.copy()
    idle.loc[idle["head"] == 1, ["writes", "probe_drop", "output_drop", "adds (", "adds )"]] = 0
    figure = plots.head_roles(replace(full, heads=idle), **ONE)
    assert len(figure.data[0].z) == 1 and "1 idle head" in figure.layout.annotations[0].text


def test_confusion_rows_are_shares_of_a_true_depth(full):
    shares = plots.confusion_matrix(full, **ONE).data[0].z
    assert [list(row) for row in shares] == [[1, 0, 0], [0, 0.75, 0.25], [0, 0, 1]]


def test_longer_strings_show_the_probe_beside_the_model(full):
    figure = plots.generalisation(full, **ONE)
    rows = rows_of(full.breakdown, scored_on="longer", by="length", **ONE)
    assert list(named(figure, "probe of trained").y) == list(rows.score)
    assert named(figure, "model's output").x == (10, 12)


def test_a_decoded_string_shades_only_its_mistakes(full):
    figure = plots.decoded_string(full, **ONE)
    assert figure.layout.xaxis.ticktext == tuple("(())")
    assert [shade > 0 for shade in figure.data[0].z[1]] == [False, True, False, False]


def test_an_axis_shows_the_mean_and_range_over_seeds_and_marks_a_shortfall(swept):
    figure = plots.score_by_axis(swept, bos=False)
    best = rows_of(swept.scores, hook="blocks.0.hook_resid_mid", kind="classify", bos=False)
    seeds = best.groupby("positions", sort=False).score
    points, cross = (
        next(figure.select_traces({"name": name}, col=1))
        for name in ("trained", "a model that falls short")
    )
    assert list(points.y) == pytest.approx(list(seeds.mean()))
    assert list(points.error_y.array) == pytest.approx(list(seeds.max() - seeds.mean()))
    assert list(cross.y) == list(rows_of(best, positions="none", seed=2).score)


def test_warnings_travel_with_a_figure(invent):
    result = invent(protocol="published", recognition=0.9, counters=1)
    for figure in (plots.score_by_hook, plots.score_heatmap, plots.confusion_matrix):
        for title in figure(result, **LINEAR).layout.annotations:
            assert "published protocol" in title.text and "falls short" in title.text


@pytest.mark.parametrize(
    ("figure", "where", "message"),
    [
        (plots.score_by_hook, {"langauge": "dyck1"}, "did you mean 'language'"),
        (plots.score_by_hook, {"counter": 7}, "no scores where counter=7"),
        (plots.score_by_size, {"probe_layers": 1}, "two or more probe_layers"),
        (plots.score_by_axis, {}, "no axes"),
    ],
)
def test_a_figure_with_nothing_to_draw_says_why(figure, where, message, full):
    with pytest.raises(InputError, match=message):
        figure(full, **where)


def test_a_sweeps_targets_are_compared_at_one_hook(swept):
    hook = swept.scores.hook.iloc[-1]
    figure = plots.targets_by_setting(swept, language="dyck1", counter=0, hook=hook)
    rows = rows_of(swept.scores, language="dyck1", counter=0, hook=hook)
    settings = [axis for axis in swept.axes if axis not in ("seed", "language")]
    by_seed = rows.groupby([*settings, "target", "seed"]).r2.first()
    means = by_seed.groupby([*settings, "target"]).mean()
    [grid] = figure.data
    assert sorted(value for row in grid.z for value in row) == pytest.approx(
        sorted(means), abs=1e-4
    )
