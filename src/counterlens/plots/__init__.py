"""Tables in, figures out; and the report that holds them all."""

from counterlens.plots.export import save_figure
from counterlens.plots.figures import (
    confusion_matrix,
    counter_geometry,
    decoded_string,
    effect_by_hook,
    generalisation,
    head_roles,
    learning_curve,
    paper_comparison,
    score_breakdown,
    score_by_axis,
    score_by_change,
    score_by_hook,
    score_by_size,
    score_heatmap,
    target_ranking,
    targets_by_setting,
)

__all__ = [
    "confusion_matrix",
    "counter_geometry",
    "decoded_string",
    "effect_by_hook",
    "generalisation",
    "head_roles",
    "learning_curve",
    "paper_comparison",
    "save_figure",
    "score_breakdown",
    "score_by_axis",
    "score_by_change",
    "score_by_hook",
    "score_by_size",
    "score_heatmap",
    "target_ranking",
    "targets_by_setting",
]
