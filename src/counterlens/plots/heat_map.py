"""Tables of numbers, shaded."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from plotly.colors import hex_to_rgb

from counterlens.plots.marks import named_axis
from counterlens.plots.panel import INK, LETTER, Plot
from counterlens.plots.wording import literal
from counterlens.subjects.backend.names import short_name

_ROW_HEIGHT = 22


def heat_map(shades: pd.DataFrame, texts: pd.DataFrame, colour: str) -> Plot:
    """From white at 0 to `colour` at 1. `texts` is plotly markup, and its index and columns label
    the plot."""
    rows, columns = list(map(str, texts.index)), list(map(str, texts.columns))
    cells = texts.to_numpy(dtype=object, na_value="")
    trace = {
        "type": "heatmap",
        "z": np.nan_to_num(shades.to_numpy(dtype=float)).round(4).tolist(),
        "text": cells.tolist(),
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": INK},
        "hoverinfo": "skip",
        "colorscale": [[0, "#f6f8fa"], [1, _tint(colour)]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    # A column's name breaks only between words, and all columns are as wide as the widest needs.
    words = [word for name in columns for word in name.split()]
    letters = max(len(re.sub("</?b>", "", text)) for text in cells.ravel())
    letters = max(letters, *map(len, words))
    broken = [textwrap.wrap(name, max(letters, 6), break_on_hyphens=False) for name in columns]
    xaxis = named_axis(columns, most=len(columns)) | {
        "ticktext": ["<br>".join(map(literal, lines)) for lines in broken],
        "side": "top",
        "tickangle": 0,
        "tickfont": {"size": 11},
        "ticklabeloverflow": "allow",
    }
    yaxis = named_axis(rows, most=len(rows)) | {"range": [len(rows) - 0.5, -0.5], "showgrid": False}
    left = int(0.95 * LETTER * max(map(len, rows))) + 14
    return Plot(
        [trace],
        xaxis,
        yaxis,
        height=_ROW_HEIGHT * len(rows),
        min_width=left + 12 + int(len(columns) * (0.85 * LETTER * letters + 8)),
        left=left,
        above=14 * max(map(len, broken)),
        below=8,
    )


def pivoted(rows: pd.DataFrame, down: str, across: str, cells: Any) -> pd.DataFrame:
    """`cells`, one for each of `rows`, laid out with both axes in order of first appearance."""
    table = rows[[down, across]].assign(cell=cells).pivot(index=down, columns=across, values="cell")
    return table.reindex(index=rows[down].unique(), columns=rows[across].unique())


def alike_hooks(hooks: Sequence[str], contents: Sequence[Any]) -> dict[int, str]:
    """Neighbouring hooks with equal contents make one row. Each row's first place, and its name."""
    starts = [at for at in range(len(hooks)) if at == 0 or contents[at] != contents[at - 1]]
    return {
        start: " to ".join(dict.fromkeys(map(short_name, (hooks[start], hooks[end - 1]))))
        for start, end in zip(starts, [*starts[1:], len(hooks)], strict=True)
    }


def by_hook(shades: pd.DataFrame, texts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables with a row for each hook, shortened where `texts` repeats itself."""
    kept = alike_hooks(list(texts.index), texts.fillna("").to_numpy().tolist())
    names = list(kept.values())
    return shades.iloc[list(kept)].set_axis(names), texts.iloc[list(kept)].set_axis(names)


def _tint(colour: str) -> str:
    """`colour`, made pale enough for dark text to stand out on it."""
    return "#" + "".join(f"{round(255 - 0.55 * (255 - level)):02x}" for level in hex_to_rgb(colour))
