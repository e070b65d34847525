"""Which sections the page has, in what order, and how to read each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from counterlens.plots import causal, failures, geometry, listings, paper, scores, strings, sweep
from counterlens.plots.panel import Caption, Panel, Plot
from counterlens.plots.view import View
from counterlens.results.format_1 import OLD_METHOD


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    guide: str
    figures: Sequence[tuple[Caption, Plot | strings.Example]]
    is_open: bool = False
    listing: listings.Listing | None = None


def sections(view: View) -> list[Section]:
    found = [_paper(view), *(_sweep(view) if view.axes else ())]
    if not view.has_many_settings:
        found += [*_overview(view), *_verdicts(view), *_failures(view)]
    return sorted((s for s in found if s.figures), key=lambda section: not section.is_open)


def _pairs(panels: Iterable[Panel]) -> list[tuple[Caption, Plot]]:
    return [(panel.caption, panel.plot) for panel in panels]


def _paper(view: View) -> Section:
    return Section(
        "paper",
        "Against the paper",
        "The published protocol probes the padding too and splits rows, as the paper's code does, "
        "so on the released checkpoints it should meet the paper's figures. The strict protocol "
        "scores real tokens of held-out strings, and counts only as far as it rises above the grey "
        "baselines.",
        _pairs(paper.comparison(view)),
        is_open=True,
        listing=listings.as_it_is(view, "comparison", unfiltered=["probe_layers"]),
    )


def _sweep(view: View) -> list[Section]:
    return [
        Section(
            "axes",
            "What each axis changes",
            "Each point is one setting of all the axes: the mean over its seeds, from the worst to "
            "the best, with its baselines in grey. Point at one for its name. A cross marks a "
            "model that did not learn its task.",
            _pairs(sweep.by_axis(view)),
            is_open=True,
        ),
        Section(
            "settings",
            "What each setting stores",
            "How well one linear regression reads each quantity. ⚠ marks a setting with a model "
            "that did not learn its task.",
            _pairs(sweep.targets_by_setting(view)),
            is_open=True,
        ),
    ]


def _overview(view: View) -> list[Section]:
    is_open = not view.axes and view.result.comparison.empty  # those have overviews of their own
    spread = (
        "The band around a solid line runs from the worst seed to the best."
        if view.repeats
        else "Whiskers are 95% intervals over held-out strings."
    )
    sites = " The words above a Tracr line say what it has just written."
    return [
        Section(
            "hooks",
            "Where it can be read",
            "A probe is fitted at each hook, and scored on held-out strings. The counter is "
            "readable where a solid line rises clear of “token and position”, which needs no "
            "model. Each model's untrained twins are a dashed line, in a band of its colour that "
            f"is one standard deviation each way. {spread}{sites * bool(len(view.result.sites))}",
            _pairs([*scores.by_hook(view), *scores.others_by_hook(view)]),
            is_open=is_open,
        ),
        Section(
            "counter",
            "The counter itself",
            "Each point is what one depth adds to the mean activation at one position, along the "
            "direction that holds most of it; the axis says how much. A thin line joins the points "
            "of each position. A true counter gives one line for all positions. Depth ÷ position "
            "gives a fan, steep early in the string and flat late. A model that knows only whether "
            "depth is above zero gives a step.",
            _pairs(
                [
                    *geometry.where_stored(view, list(geometry.AGAINST)),
                    *geometry.at_every_hook(view, ["depth"]),
                ]
            ),
            is_open=is_open,
        ),
    ]


def _verdicts(view: View) -> list[Section]:
    effect = (
        "The effect is how far the output changes, by the test of counterlens 0.1."
        if OLD_METHOD in view.result.notes
        else "The effect of steer and swap is how closely the output follows, compared with a real "
        "change of the counter: 1 is exactly, and 0 not at all. The effect of erase is the share "
        "of the behaviour that is lost."
    )
    return [
        Section(
            "curves",
            "Is it learned?",
            "Given enough strings, a probe finds almost any count in a wide random network. A "
            "counter that is really there needs few. So the verdict compares the model's errors "
            "with its twins' on the two smallest samples, and can be yes though the twins catch "
            "up later. Each line ends where more strings stop helping.",
            _pairs(scores.by_strings(view)),
        ),
        Section(
            "effects",
            "Is it used?",
            f"The counter is edited at one hook. {effect} The placebo is a random edit of the same "
            "size. Point at a faint marker to see why the test cannot tell.",
            _pairs(causal.effects(view)),
        ),
        Section(
            "targets",
            "In what form is it stored?",
            "How well one linear regression, the same at every position, reads each quantity. "
            "✓ marks the most exact form of the counter that a hook holds. Compare each column "
            "with its last row, which needs no model.",
            _pairs(scores.by_target(view)),
        ),
        Section(
            "sizes",
            "Do larger probes read more?",
            "A score that climbs with the probe's size is there in a form that is not linear. The "
            "control is the same probe on random labels, and selectivity is the score less the "
            "control.",
            _pairs(scores.by_size(view)),
        ),
        Section(
            "heads",
            "Which heads count?",
            "“Writes” is a head's share of the counter's direction, and “adds” the depth that one "
            "symbol adds through it. “How even” is 1 for uniform attention. A drop is what is lost "
            "when the head is replaced by its mean, or when a bracket is hidden from it; – is a "
            "head that was not tested.",
            _pairs(causal.heads(view)),
        ),
    ]


def _failures(view: View) -> list[Section]:
    return [
        Section(
            "strings",
            "String explorer",
            "Held-out strings, worst first. Read down a column for the depth after that token, as "
            "a probe decodes it at each hook. Mistakes are boxed. Rows for heads show where the "
            "chosen token attends, darkest where it attends most: choose another by clicking it.",
            list(strings.examples(view)),
        ),
        Section(
            "breakdown",
            "Where does the probe fail?",
            "If the model's output stays right where the probe fails, the model knows something "
            "that the probe misses, or needs less than the exact depth.",
            _pairs(failures.breakdown(view)),
        ),
        Section(
            "changes",
            "Is it harder to read just after a change?",
            "If rare updates are what makes a counter easy to read, the probe's lead over its "
            "baselines shrinks where the token has just changed that counter.",
            _pairs(failures.changes(view)),
        ),
        Section(
            "beyond",
            "Does it hold on longer and deeper strings?",
            "The probe is fitted on strings up to a limit, and scored on strings that go past it. "
            "A classifier cannot name a depth that it was never fitted on, so it scores 0 there "
            "whatever the model holds: past a limit of depth, read the model's output instead.",
            _pairs(failures.generalisation(view)),
        ),
        Section(
            "confusion",
            "Which depths are confused?",
            "Each row shows how one true depth was decoded, so a perfect probe is a dark diagonal.",
            _pairs(failures.confusion(view)),
        ),
    ]
