"""The table of `make bench`. Name some of the areas below, or `release`, to run only those."""

import importlib
import sys

AREAS = ("probes", "probing", "causal", "training", "sampling")
HEADER = ("Work", "Against", "Ours", "Theirs", "Ratio", "Floor", "Goal", "Accuracy: ours, theirs")


def cells(row):
    ratio = row.theirs_s / row.ours_s
    missed = " (below floor)" if row.floor and ratio < row.floor else ""
    accuracies = (row.ours_accuracy, row.theirs_accuracy)
    return (
        row.work,
        row.against,
        *(f"{s:.3g} s" if s < 1000 else f"{s:,.0f} s" for s in (row.ours_s, row.theirs_s)),
        f"{ratio:.1f}x{missed}",
        *(f"{target:g}x" if target else "" for target in (row.floor, row.goal)),
        ", ".join(f"{accuracy:.4f}" for accuracy in accuracies if accuracy is not None),
    )


def show(line):
    print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    show(HEADER)
    show(["---"] * len(HEADER))
    notes = []
    for area in sys.argv[1:] or AREAS:
        for row in importlib.import_module(area).measure():
            show(cells(row))
            notes += [f"- {row.work}: {row.note}"] if row.note else []
    print("", *notes, sep="\n")
