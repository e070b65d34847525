import inspect
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import plotly.io
import pytest

import counterlens as cl
from counterlens import InputError, plots
from counterlens.plots.marks import hook_places

MID, POST = "blocks.0.hook_resid_mid", "blocks.0.hook_resid_post"
ONE = {"model": "trained", "counter": 0}
DEPTH = {"target": "depth", "kind": "classify"}
NEEDS = {
    "score_by_axis": "swept",
    "targets_by_setting": "swept",
    "score_by_size": "sizes",
    "paper_comparison": "published",
}


def named(figure, name):
    [trace] = (trace for trace in figure.data if trace.name == name)
    return trace


def band_of(figure, name):
    """The lower and the upper edge of the band around a line."""
    [band] = (t for t in figure.data if t.fill and t.legendgroup == name)
    low, high = np.split(np.array(band.y), 2)
    return low, high[::-1]


def headings(figure):
    return [
        re.sub("</?b>", "", note.text).replace("<br>", " ") for note in figure.layout.annotations
    ]


def rows_of(table, **where):
    return table.query(" and ".join(f"{name} == {value!r}" for name, value in where.items()))


@pytest.mark.parametrize("name", sorted(set(plots.__all__) - {"save_figure"}))
def test_every_figure_draws_and_leaves_plotly_alone(name, request):
    default, function = plotly.io.templates.default, getattr(plots, name)
    keywords = inspect.signature(function).parameters
    where = {"counter": 0} if "counter" in keywords else {}
    figure = function(request.getfixturevalue(NEEDS.get(name, "full")), **where)
    assert isinstance(figure, go.Figure) and figure.data and "language" in keywords
    assert plotly.io.templates.default == default


def test_models_share_axes_with_their_intervals_and_their_twins_bands(full):
    figure = plots.score_by_hook(full, counter=0)
    assert len(headings(figure)) == 1
    assert figure.layout.xaxis.ticktext == ("0 pre", "0 mid", "0 post", "1 mid", "1 post")
    assert figure.layout.yaxis.range == pytest.approx((0, 1), abs=0.06)
    for model in ("trained", "tracr"):
        rows, line = rows_of(full.scores, model=model, counter=0, **DEPTH), named(figure, model)
        assert list(line.y) == list(rows.score)
        assert list(line.error_y.array) == pytest.approx(list(rows.high - rows.score))
        assert list(line.error_y.arrayminus) == pytest.approx(list(rows.score - rows.low))

    figure, rows = plots.score_by_hook(full, **ONE), rows_of(full.scores, **ONE, **DEPTH)
    twins = named(figure, "untrained twins")
    assert list(twins.y) == list(rows.untrained) and twins.line.dash != "solid"
    low, high = band_of(figure, "untrained twins")
    assert low == pytest.approx(rows.untrained - rows.untrained_sd)
    assert high == pytest.approx(np.minimum(rows.untrained + rows.untrained_sd, 1))


def test_seeds_make_one_line_and_a_band(seeds):
    result = cl.concat(seeds)
    figure = plots.score_by_hook(result)
    by_hook = rows_of(result.scores, **DEPTH).groupby("hook", sort=False).score
    assert list(named(figure, "trained").y) == pytest.approx(list(by_hook.mean()))
    low, high = band_of(figure, "trained")
    assert (list(low), list(high)) == (list(by_hook.min()), list(by_hook.max()))
    assert (low < high).all() and "over 3 seeds" in headings(figure)[0]
    for draw in (plots.learning_curve, plots.confusion_matrix, plots.target_ranking):
        assert len(headings(draw(result))) == 1
    assert plots.score_by_axis(result).layout.xaxis.ticktext == ("trained",)


def test_a_rival_and_a_counters_name_can_be_asked_for(full):
    figure = plots.score_by_hook(
        full, model="tracr", counter="depth of []", target="depth_per_position"
    )
    rows = rows_of(full.scores, model="tracr", counter=1, target="depth_per_position")
    assert list(named(figure, "tracr").y) == list(rows.score)


def test_a_negative_r2_stays_in_view(small):
    result = replace(small, scores=small.scores.assign(score=-0.4))
    assert plots.score_by_hook(result).layout.yaxis.range[0] < -0.4


def test_hooks_keep_each_models_order_whatever_they_are_called():
    hooks = {"a": ["embed", "z.9", "z.10"], "b": ["embed", "lstm", "z.9", "mlp", "z.10", "out"]}
    rows = pd.DataFrame([(m, h) for m in hooks for h in hooks[m]], columns=["model", "hook"])
    places = hook_places(rows)
    assert list(places) == sorted(places, key=places.get) == hooks["b"]


def test_a_selection_does_not_change_a_colour(full):
    result = replace(full, scores=full.scores.assign(model=full.scores.model + " of mine"))
    result = replace(result, sites=full.sites[:0])
    both = plots.score_by_hook(result, counter=0)
    alone = plots.score_by_hook(result, counter=0, model="tracr of mine")
    colour = named(both, "tracr of mine").line.color
    assert named(alone, "tracr of mine").line.color == colour
    assert colour != named(both, "trained of mine").line.color


def test_tracrs_sites_are_named_at_their_hooks(full):
    figure = plots.score_by_hook(full, model="tracr", counter=0)
    [names] = (trace for trace in figure.data if trace.mode == "text")
    assert dict(zip(names.text, names.x, strict=True)) == {"counts": 2, "scalar": 4}


def test_a_true_counter_is_a_line_and_depth_over_position_a_fan(full):
    """How much steeper the line of an early position is than that of a late one."""
    steeper = {}
    for model, hook in (("trained", None), ("tracr", "blocks.1.hook_resid_post")):
        figure = plots.counter_geometry(full, model=model, counter=0, hook=hook)
        points = named(figure, "mean activation")
        depth, height, position = map(np.array, (points.x, points.y, points.customdata))
        assert list(points.marker.color) == list(depth) and (height[depth == 0] == 0).all()
        assert ("depth itself" if hook else "depth ÷ position") in headings(figure)[0]
        early, late = (height[position == at].sum() / depth[position == at].sum() for at in (3, 10))
        steeper[model] = early / late
    assert steeper["tracr"] == pytest.approx(1, abs=0.3) and steeper["trained"] > 2


def test_the_counter_can_be_drawn_at_any_hook_and_against_the_second_component(full):
    figure = plots.counter_geometry(full, **ONE, hook=POST, against="pc2")
    rows, points = rows_of(full.geometry, **ONE, hook=POST), named(figure, "mean activation")
    for drawn, column in ((points.x, "pc2"), (points.y, "pc1")):
        assert list(drawn) == pytest.approx(list(rows[column]), abs=rows.pc1.max() / 1000)
    assert figure.layout.coloraxis.showscale


def test_a_learning_curve_is_read_off_its_stretched_axis(full):
    figure = plots.learning_curve(full, **ONE, hook=POST)
    rows, axis = rows_of(full.curves, **ONE, hook=POST, **DEPTH), figure.layout.yaxis
    scale = (axis.tickvals[::-1], list(map(float, axis.ticktext))[::-1])
    assert named(figure, "trained").x == tuple(rows.fitted_strings)
    assert np.interp(named(figure, "trained").y, *scale) == pytest.approx(rows.score)
    assert np.interp(named(figure, "untrained twins").y[:2], *scale) == pytest.approx(
        rows.untrained[:2]
    )


def test_the_heat_map_marks_readable_and_undecided_cells(full, published):
    assert [row[0][5:] for row in plots.score_heatmap(full, **ONE).data[0].text[:2]] == ["", "✓"]
    assert plots.score_heatmap(published).data[0].text[0][0][5:] == "?"
    assert plots.score_heatmap(full, counter=1).layout.xaxis.ticktext == ("depth<br>of []",)


def test_hooks_that_agree_share_a_row(full):
    rows = plots.score_heatmap(full, model="tracr").layout.yaxis.ticktext
    assert rows[-1].endswith(" to 1 post") and len(rows) < 5


def test_score_by_size_has_the_control_and_selectivity(sizes):
    figure = plots.score_by_size(sizes)
    columns = {
        "trained": "score",
        "control (random labels)": "control",
        "selectivity": "selectivity",
    }
    for name, column in columns.items():
        assert list(named(figure, name).y) == list(sizes.scores[column])


def test_targets_stand_above_token_and_position_with_a_tick_on_the_form(full):
    figure = plots.target_ranking(full, **ONE, hook=MID)
    rows = rows_of(full.scores, **ONE, hook=MID).drop_duplicates("target")
    depth, ratio = rows.r2
    assert list(figure.data[0].text[0]) == [f"{depth:.2f}", f"<b>{ratio:.2f} ✓</b>"]
    assert list(figure.data[0].text[1]) == [f"{r2:.2f}" for r2 in rows.r2_token_position]


def test_effects_tell_used_from_unused_from_unknown(full):
    rows = rows_of(full.effects, **ONE, target="depth")
    rows = rows.assign(used=pd.array([False, True, None], "boolean"))
    figure = plots.effect_by_hook(replace(full, effects=rows))
    no, yes, unknown = (named(figure, f"trained, used: {v}") for v in ("no", "yes", "cannot tell"))
    assert (*no.y, *yes.y, *unknown.y) == tuple(rows.effect)
    assert (yes.marker.symbol, no.marker.symbol) == ("circle", "circle-open")
    assert unknown.opacity < no.opacity and named(figure, "placebo").y == tuple(rows.placebo)


def test_heads_that_count_are_ticked_and_idle_ones_left_out(full):
    figure = plots.head_roles(full, model="tracr", counter=0)
    rows, names = rows_of(full.heads, model="tracr", counter=0), figure.layout.yaxis.ticktext
    counting = [
        f"✓ layer {r.layer} head {r.head}" for r in rows[rows.counts.fillna(False)].itertuples()
    ]
    assert counting and [name for name in names if "✓" in name] == counting
    assert f"{len(rows) - len(names)} less active heads left out" in headings(figure)[0]


def test_a_stacks_heads_show_their_attention_to_the_top(full):
    assert "attends<br>to top" not in plots.head_roles(full, **ONE).layout.xaxis.ticktext
    heads = full.heads.assign(top_attention=0.61, top_mask_drop=0.25, random_mask_drop=np.nan)
    figure = plots.head_roles(replace(full, heads=heads), **ONE)
    assert list(figure.data[0].text[0][-2:]) == ["0.61", "0.25"]


def test_confusion_rows_are_shares_of_a_true_depth(full):
    shares = plots.confusion_matrix(full, **ONE, scored_on="held-out").data[0].z
    rows = rows_of(full.confusion, **ONE, scored_on="held-out")
    expected = pd.crosstab(rows.depth, rows.decoded, rows.rows, aggfunc="sum", normalize="index")
    drawn = pd.DataFrame(list(shares)).loc[expected.index, expected.columns]
    assert drawn.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-4)


def test_deeper_strings_state_the_fitted_limit_and_shade_only_what_lies_beyond(full):
    figure = plots.generalisation(full, **ONE, scored_on="deeper")
    rows = rows_of(full.breakdown, **ONE, scored_on="deeper", by="depth")
    [limit], [shade] = rows.fit_limit.unique(), [trace for trace in figure.data if trace.fill]
    assert f"fitted up to depth {limit};" in headings(figure)[0]
    assert rows.value.min() < limit < min(shade.x) < limit + 1 <= rows.value.max() < max(shade.x)
    assert list(named(figure, "probe of trained").y) == list(rows.score)
    assert list(named(figure, "model's output").y) == list(rows.model_accuracy)


def test_many_positions_are_pooled_by_their_tokens_and_never_across_the_limit(full):
    line = named(plots.generalisation(full, **ONE, scored_on="longer"), "probe of trained")
    rows = rows_of(full.breakdown, **ONE, scored_on="longer", by="position")
    spans = [tuple(map(int, re.findall(r"\d+", text)[:2])) for text in line.hovertext]
    assert len(spans) <= 31 < len(rows) and rows.fit_limit.iloc[0] in [last for _, last in spans]
    own = [rows[rows.value.between(*span)] for span in spans]
    assert sum(map(len, own)) == len(rows)
    assert list(line.y) == pytest.approx([np.average(o.score, weights=o.rows) for o in own])


def test_a_decoded_string_shades_only_its_mistakes(full):
    figure = plots.decoded_string(full, **ONE, hook=MID, rank=1)
    [row] = rows_of(full.examples, **ONE, hook=MID, rank=1).itertuples()
    wrong = [a != b for a, b in zip(row.depth.split(), row.decoded.split(), strict=True)]
    assert figure.layout.xaxis.ticktext == tuple(row.string.split())
    assert [shade > 0 for shade in figure.data[0].z[1]] == wrong


def test_an_axis_shows_the_mean_and_range_over_seeds_and_marks_a_shortfall(swept):
    figure = plots.score_by_axis(swept, bos=False, hook=POST)
    rows = rows_of(swept.scores, hook=POST, bos=False, **DEPTH)
    line, cross = (
        next(figure.select_traces({"name": name, "xaxis": "x"}))
        for name in ("trained", "falls short")
    )
    assert figure.layout.xaxis.ticktext == ("8", "32")
    assert list(line.y) == pytest.approx(list(rows.groupby("width").score.mean()))
    assert list(band_of(figure, "trained")[1]) == list(rows.groupby("width").score.max())
    assert list(cross.y) == list(rows_of(rows, width=8, seed=2).score)


def test_a_sweeps_targets_are_compared_at_one_hook(swept):
    [grid] = plots.targets_by_setting(swept, hook=POST).data
    means = rows_of(swept.scores, hook=POST).groupby(["width", "bos", "target"]).r2.mean()
    assert np.ravel(grid.z) == pytest.approx(means.to_numpy(), abs=1e-4)


def test_warnings_travel_with_a_figure(published):
    result = replace(published, models=published.models.assign(falls_short=True))
    for draw in (plots.score_by_hook, plots.score_heatmap, plots.confusion_matrix):
        [heading] = headings(draw(result))
        assert "published protocol" in heading and "trained falls short" in heading


@pytest.mark.parametrize(
    ("draw", "where", "message"),
    [
        (plots.score_by_hook, {"langauge": "dyck1"}, "did you mean 'language'"),
        (plots.score_by_hook, {"counter": 7}, "nothing where counter=7; it has 0, 1"),
        (plots.score_by_hook, {"model": "trained", "hook": "blocks.1.hook_resid_mid"}, "no scores"),
        (plots.counter_geometry, {"against": "postion"}, "did you mean 'position'"),
        (plots.score_by_size, {}, "two or more probe_layers"),
        (plots.score_by_axis, {}, "no axes"),
    ],
)
def test_a_figure_with_nothing_to_draw_says_why(draw, where, message, full):
    with pytest.raises(InputError, match=message):
        draw(full, **where)


def test_a_table_is_not_a_result(small):
    with pytest.raises(InputError, match="not from a DataFrame"):
        plots.score_by_hook(small.scores)
