"""Example strings, token by token: the true depth, the decoded one, and where heads attend."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from counterlens.plots import heat_map
from counterlens.plots.panel import Caption, Panel
from counterlens.plots.view import Selection, View

_FINDS_THE_TOP = 0.5  # of a head's attention
_LETTERS_IN_A_MENU = 70


@dataclass(frozen=True)
class Example:
    tokens: list[str]
    depths: list[str]
    decoded: list[tuple[str, list[str]]]
    """By hook, or by stretch of hooks that agree."""
    attention: list[tuple[str, int]]
    """Each head that serves this counter, and its row of the table `attention`."""
    colour: str


def examples(view: View) -> Iterator[tuple[Caption, Example]]:
    """Worst first."""
    table = view.table("examples")
    # Format 1 did not say, but always decoded with its smallest probe.
    table = table.fillna({"probe_layers": view.result.scores["probe_layers"].min()})
    table = table.sort_values("rank", kind="stable")
    for chosen in view.selections(table, "counter", "probe_layers", *view.repeats, "model"):
        caption, attention = chosen.caption("decoded depth"), _attention(chosen)
        setting = {name: chosen.key[name] for name in ("language", "counter", *view.axes)}
        counter = {"Counter": " · ".join(view.describe(setting))}
        by_string = defaultdict(list)
        for row in chosen.rows[["rank", "string", "depth", "hook", "decoded"]].to_numpy().tolist():
            by_string[tuple(row[:3])].append(row[3:])
        for (rank, string, depths), rows in by_string.items():
            hooks, answers = zip(*rows, strict=True)
            alike = heat_map.alike_hooks(hooks, answers)
            decoded = [(name, answers[at].split(" ")) for at, name in alike.items()]
            tokens = string.split(" ")
            shown = "".join(tokens) if len(string) < 2 * len(tokens) else string
            shown = shown if len(shown) <= _LETTERS_IN_A_MENU else f"{shown[:_LETTERS_IN_A_MENU]}…"
            choices = counter | caption.choices | {"String": f"{rank + 1}. {shown}"}
            example = Example(tokens, depths.split(" "), decoded, attention[string], chosen.colour)
            yield replace(caption, choices=choices), example


def _attention(chosen: Selection) -> dict[str, list[tuple[str, int]]]:
    heads = chosen.view.about("heads", chosen.key, "counter")
    serving = heads[heads["counts"].fillna(False) | (heads["top_attention"] > _FINDS_THE_TOP)]
    wanted = set(zip(serving["layer"], serving["head"], strict=True))
    rows = chosen.view.about("attention", chosen.key).sort_values(["layer", "head"])
    found = defaultdict(list)
    for index, layer, head, string in rows[["layer", "head", "string"]].itertuples():
        if (layer, head) in wanted:
            found[string].append((f"layer {layer} head {head}", index))
    return found


def decoded(view: View) -> list[Panel]:
    panels = []
    for caption, example in examples(view):
        names, rows = zip(("true depth", example.depths), *example.decoded, strict=True)
        cells = np.array(rows, dtype=object)
        wrong = pd.DataFrame(0.8 * (cells != cells[0]))
        cells[0] = [f"<b>{depth}</b>" for depth in example.depths]
        texts = pd.DataFrame(cells, index=list(names), columns=example.tokens, dtype=object)
        note = f"{caption.note}; shaded where wrong"
        plot = heat_map.heat_map(wrong, texts, example.colour)
        panels.append(Panel(replace(caption, note=note), plot))
    return panels
