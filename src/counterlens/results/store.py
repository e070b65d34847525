"""A result's folder: a CSV a table, the probes as safetensors, and a manifest."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import SafetensorError
from safetensors.torch import load, save

from counterlens.exceptions import InputError
from counterlens.folders import read_versioned, write_file, write_json
from counterlens.probes.probe import Probe
from counterlens.results import format_1
from counterlens.results.csv import column_types, read_csv, to_csv
from counterlens.results.lens import KeptLens, Lens
from counterlens.results.tables import SCHEMAS, table

FORMAT_VERSION = 2
_MANIFEST, _PROBES = "manifest.json", "probes.safetensors"
_PACKAGES = ("counterlens", "torch", "transformer-lens", "transformers", "tracr-pypi", "numpy")
_NAMING = ("model", "language", "hook", "target", "kind", "protocol", "method", "string", "by")


def write(folder: Path, fields: Mapping[str, Any], verdicts: pd.DataFrame) -> None:
    """`fields` are those of a Result."""
    filled = {name: fields[name] for name in SCHEMAS if len(fields[name])}
    for name, frame in {"verdicts": verdicts, **filled}.items():
        write_file(folder / f"{name}.csv", to_csv(frame))
    lenses = fields["lenses"]
    tensors = {
        f"{index}/{name}": tensor.contiguous()
        for index, kept in enumerate(lenses)
        for name, tensor in kept.lens.probe.tensors().items()
    }
    (folder / _PROBES).write_bytes(save(tensors))
    manifest = {
        "format_version": FORMAT_VERSION,
        **{name: fields[name] for name in ("settings", "subjects", "notes", "axes")},
        "seeds": sorted(set(fields["scores"]["seed"].tolist())),
        "versions": {package: version(package) for package in _PACKAGES},
        "tables": {
            name: {"rows": len(frame), "columns": column_types(frame)}
            for name, frame in filled.items()
        },
        "probes": [
            {"key": kept.key, "shape": kept.lens.shape, "names": kept.lens.names} for kept in lenses
        ],
    }
    write_json(folder / _MANIFEST, manifest)


def read(folder: Path) -> dict[str, Any]:
    """The fields of a Result."""
    manifest = read_versioned(folder, _MANIFEST, "result", FORMAT_VERSION)
    file = folder / _MANIFEST
    try:
        if manifest["format_version"] == 1:
            manifest = format_1.upgrade_manifest(manifest)
        fields: dict[str, Any] = {
            name: tuple(manifest[name]) for name in ("subjects", "notes", "axes")
        }
        fields["settings"], probes = dict(manifest["settings"]), list(manifest["probes"])
        described = {"scores": manifest["tables"]["scores"], **manifest["tables"]}
        for name, description in described.items():
            file = folder / f"{name}.csv"
            fields[name] = _read_table(file, name, description)
        file = folder / _PROBES
        tensors: dict[int, dict[str, Any]] = {}
        for name, tensor in load(file.read_bytes()).items():
            index, _, part = name.partition("/")
            tensors.setdefault(int(index), {})[part] = tensor
        fields["lenses"] = tuple(
            KeptLens(
                kept["key"], Lens(Probe.from_tensors(tensors[index]), kept["shape"], kept["names"])
            )
            for index, kept in enumerate(probes)
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"{file} is missing or damaged: {error}") from None
    return format_1.upgrade_tables(fields) if manifest["format_version"] == 1 else fields


def _read_table(file: Path, name: str, description: Mapping[str, Any]) -> pd.DataFrame:
    frame = table(name, read_csv(file, description["columns"]))
    if len(frame) != description["rows"]:
        raise ValueError(f"it has {len(frame)} rows, not {description['rows']}")
    for column in frame.columns.intersection(_NAMING):
        _refuse_any(frame[column].isna(), f"has no {column}")
    if name in ("examples", "attention"):
        tokens = frame["string"].str.count(" ") + 1
        counts = {"depth": tokens, "decoded": tokens, "percent": tokens**2}
        for column in frame.columns.intersection(list(counts)):
            fault = f"has the wrong number of values under {column!r} for its string"
            _refuse_any(_numbers_in(frame[column]) != counts[column], fault)
    return frame


def _numbers_in(cells: pd.Series) -> pd.Series:
    """How many whole numbers each cell lists; 0 if it holds anything else."""
    cells = cells.fillna("")
    return (cells.str.count(" ") + 1) * cells.str.fullmatch(r"-?\d+( -?\d+)*")


def _refuse_any(faulty: pd.Series, fault: str) -> None:
    if faulty.any():
        raise ValueError(f"line {faulty.to_numpy().argmax() + 2} {fault}")
