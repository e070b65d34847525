"""A result's folder: a CSV a table, the probes as safetensors, and a manifest."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import SafetensorError
from safetensors.torch import load, save

from counterlens.exceptions import InputError
from counterlens.folders import read_versioned, write_file, write_json
from counterlens.probes.probe import Probe
from counterlens.results.lens import KeptLens, Lens
from counterlens.results.tables import read_csv, to_csv

FORMAT_VERSION = 1
_MANIFEST, _PROBES = "manifest.json", "probes.safetensors"
_PACKAGES = ("counterlens", "torch", "transformer-lens", "tracr-pypi", "concept-erasure", "numpy")


def write(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    settings: Mapping[str, Any],
    axes: Sequence[str],
    lenses: Sequence[KeptLens],
) -> None:
    filled = {name: frame for name, frame in tables.items() if len(frame)}
    for name, frame in filled.items():
        write_file(folder / f"{name}.csv", to_csv(frame))
    tensors = {
        f"{index}/{name}": tensor.detach().cpu().contiguous().clone()
        for index, kept in enumerate(lenses)
        for name, tensor in kept.lens.probe.tensors().items()
    }
    (folder / _PROBES).write_bytes(save(tensors))
    manifest = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "seeds": sorted(set(tables["scores"].seed.tolist())),
        "versions": {package: version(package) for package in _PACKAGES},
        "axes": axes,
        "tables": {
            name: {"rows": len(frame), "columns": frame.dtypes.astype(str).to_dict()}
            for name, frame in filled.items()
        },
        "probes": [{"key": kept.key, "shape": kept.lens.shape} for kept in lenses],
    }
    write_json(folder / _MANIFEST, manifest)


def read(folder: Path) -> dict[str, Any]:
    """The fields of a Result."""
    manifest = read_versioned(folder, _MANIFEST, "result", FORMAT_VERSION)
    file = folder / _MANIFEST
    try:
        fields = {"settings": manifest["settings"], "axes": tuple(manifest["axes"])}
        probes = manifest["probes"]
        for name, described in manifest["tables"].items():
            file = folder / f"{name}.csv"
            fields[name] = read_csv(file, described["columns"])
            if len(fields[name]) != described["rows"]:
                raise ValueError(f"it has {len(fields[name])} rows, not {described['rows']}")
        file = folder / _PROBES
        tensors: dict[int, dict[str, Any]] = {}
        for name, tensor in load(file.read_bytes()).items():
            index, _, part = name.partition("/")
            tensors.setdefault(int(index), {})[part] = tensor
        fields["lenses"] = tuple(
            KeptLens(probe["key"], Lens(Probe.from_tensors(tensors[index]), probe["shape"]))
            for index, probe in enumerate(probes)
        )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{file} is missing or damaged: {error}") from None
    return fields
