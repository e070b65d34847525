"""Which sections the page has, in what order, and how to read each."""

from dataclasses import dataclass, field

from counterlens.plots import causal, comparison, failures, scores, sentences, sweep, tables
from counterlens.plots.panel import Panel
from counterlens.plots.view import View, tags


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    guide: str
    panels: list[Panel]
    menu: str = ""
    """The label of the menu that picks among the panels' choices, where there is one."""
    wide: bool = False
    limit: int = 6
    """Panels shown until the reader asks for all."""
    remarks: list[tuple[dict[str, str], str]] = field(default_factory=list)
    table: tables.Table | None = None


def sections(view: View) -> list[Section]:
    details = [] if view.summarised else [*_scores(view), *_causes(view), *_failures(view)]
    return [section for section in (*_paper(view), *_sweep(view), *details) if section.panels]


def _paper(view: View) -> list[Section]:
    return [
        Section(
            "paper",
            "Against the paper",
            "The published protocol probes the padding too and splits rows, as the paper's code "
            "does, so on the released checkpoints it should meet the paper's figures; the strict "
            "protocol scores real tokens of unseen strings, and counts only as far as it rises "
            "above the grey baselines.",
            comparison.with_paper(view),
            table=tables.plain("comparison", view.result.comparison, filters=["language"]),
        )
    ]


def _sweep(view: View) -> list[Section]:
    return [
        Section(
            "axes",
            "Sweep axes",
            "Each point is one setting of all the axes, averaged over seeds, with whiskers from "
            "the worst seed to the best and its baselines in grey; a cross marks a model that did "
            "not learn its task.",
            sweep.by_axis(view),
            limit=12,
        ),
        Section(
            "settings",
            "What each setting stores",
            "The darkest cell of a row is the quantity that is easiest to read linearly under that "
            "setting; ⚠ marks a setting with a model that did not learn its task.",
            sweep.targets_by_setting(view),
            menu="Hook",
            wide=True,
        ),
    ]


def _scores(view: View) -> list[Section]:
    return [
        Section(
            "hooks",
            "Score by hook",
            "A counter is readable where the coloured line, with its 95% interval, rises clear of "
            "the token-and-position and majority baselines, and learned where it clears the "
            "untrained twin too; “0 mid” is blocks.0.hook_resid_mid"
            + (
                ", and rings mark where Tracr writes the counter."
                if len(view.result.sites)
                else "."
            ),
            scores.by_hook(view),
            remarks=[(tags(site), text) for site, text in sentences.scalar_balances(view)],
        ),
        Section(
            "counters",
            "Hook by counter",
            "Darker cells score higher; ✓ marks those that are readable, and ? cannot tell.",
            scores.by_counter(view),
        ),
        Section(
            "sizes",
            "Score by probe size",
            "A score that climbs with the probe's size is there in a form that is not linear; the "
            "control is the same probe on random labels, and selectivity is the score less the "
            "control.",
            scores.by_size(view),
        ),
        Section(
            "targets",
            "What is stored",
            "Read along a row for the quantity that a hook holds most linearly, and compare it "
            "with the last row, which needs no model at all.",
            scores.by_target(view),
        ),
    ]


def _causes(view: View) -> list[Section]:
    return [
        Section(
            "effects",
            "Is it used?",
            "A marker is filled where an edit changes the output clearly more than random edits of "
            "its size (the grey dash) and spares the other counters, and faint where that test "
            "cannot tell, however large its effect.",
            causal.effects(view),
            menu="Edit",
        ),
        Section(
            "heads",
            "How it is updated",
            "For each head: its share of the counter's direction, how uniform its attention is, "
            "what the probe and the output lose when it is mean-ablated, and what each symbol adds "
            "through it.",
            causal.heads(view),
        ),
    ]


def _failures(view: View) -> list[Section]:
    return [
        Section(
            "breakdown",
            "Where it fails",
            "Accuracy falls where the probe fails; if the model's output stays right there, the "
            "model knows something that the probe misses, or needs less than the exact depth.",
            failures.breakdown(view),
            menu="Group by",
        ),
        Section(
            "changes",
            "Changed or unchanged",
            "If rare updates are what makes a counter easy to read, the probe's lead over its "
            "baselines shrinks on the rows where the token has just changed that counter.",
            failures.changes(view),
        ),
        Section(
            "beyond",
            "Longer and deeper strings",
            "Full lines are strings beyond those that the probe was fitted on, and faint ones the "
            "usual held-out strings; the model's output can hold where the probe drops, since it "
            "may need less than the exact depth.",
            failures.generalisation(view),
            menu="Scored on",
        ),
        Section(
            "confusion",
            "Confusion",
            "Each row shows how one true depth was decoded, so a perfect probe is a dark diagonal.",
            failures.confusion(view),
            menu="Scored on",
        ),
        Section(
            "strings",
            "String explorer",
            "Pick a held-out string, worst first, and read down a column to see the depth after "
            "that token as decoded at each hook; shaded cells are wrong.",
            failures.strings(view),
            menu="String",
            wide=True,
        ),
    ]
