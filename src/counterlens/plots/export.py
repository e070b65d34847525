"""A figure as a file for a paper."""

from numbers import Real
from pathlib import Path

import plotly.graph_objects as go

from counterlens.exceptions import InputError
from counterlens.folders.files import PathLike, as_path, explaining, is_protected, replacing
from counterlens.plots.subplots import arrange

_FORMATS = (".svg", ".pdf", ".png")
_PIXELS_AN_INCH = 120  # at which a figure is laid out, so that its text comes to about 7 points
_VECTOR_DPI, _PNG_DPI = 96, 300


def save_figure(figure: go.Figure, path: PathLike, *, width: float = 3.25) -> Path:
    """Save a figure as SVG, PDF or PNG, at the size at which it will be printed.

    It needs the `figures` extra, and Chrome or Chromium. It uses no network.

    Args:
        figure: From any function of `counterlens.plots`, with any changes of yours.
        path: Its ending chooses the format. A file that is there is replaced.
        width: In inches: 3.25 is one column of two, and 6.75 spans both. Subplots are stacked
            where they do not fit side by side.

    Returns:
        The file's path.
    """
    file = as_path(path)
    if not isinstance(figure, go.Figure):
        raise InputError(
            "save_figure takes a figure, such as plots.score_by_hook(result), and was given a "
            f"{type(figure).__name__}"
        )
    if (ending := file.suffix.lower()) not in _FORMATS:
        raise InputError(f"{file} must end in one of {', '.join(_FORMATS)}")
    if not (isinstance(width, Real) and 1 <= width <= 50):
        raise InputError(f"width={width!r} must be from 1 to 50 inches; a column is about 3.25")
    if is_protected(file):
        raise InputError(f"{file} is write-protected; choose another name")

    figure, pixels = go.Figure(figure), float(width) * _PIXELS_AN_INCH
    if isinstance(figure.layout.meta, dict) and "panels" in figure.layout.meta:
        pixels = arrange(figure, pixels)
    size = {"width": round(pixels), "height": round(figure.layout.height or 0.75 * pixels)}
    scale = float(width) * (_PNG_DPI if ending == ".png" else _VECTOR_DPI) / size["width"]
    picture = _render(figure, {"format": ending[1:], "scale": scale, **size})
    with explaining(file), replacing(file) as draft:
        draft.write_bytes(picture)
    return file


def _render(figure: go.Figure, options: dict[str, object]) -> bytes:
    try:
        import kaleido
        from kaleido.errors import ChromeNotFoundError
    except ImportError:
        raise InputError(
            'saving a figure needs the figures extra: run pip install ".[figures]" in the '
            "counterlens folder"
        ) from None
    # By default Kaleido fetches MathJax from the network, and gives a PDF margins that cut off the
    # foot of a wide figure.
    page = kaleido.PageGenerator(mathjax=False)
    page.header += "<style>@page { margin: 0 } img { display: block }</style>"
    try:
        return kaleido.calc_fig_sync(figure, opts=options, kopts={"page_generator": page})
    except ChromeNotFoundError:
        raise InputError(
            "saving a figure needs Chrome or Chromium: install one, or run plotly_get_chrome"
        ) from None
