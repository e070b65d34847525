"""Opening results of format 1, whose verdicts stay as they were stored."""

from typing import Any

from counterlens.results.tables import table

OLD_METHOD = (
    "This result was made by counterlens 0.1. Its “learned” verdicts came from one untrained "
    "twin, and its “used” verdicts from an earlier causal test. Run it again for today's verdicts."
)
NO_REASON = "This result is too old to say why the test could not tell; run it again."


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    settings = dict(manifest["settings"])
    notes = [*settings.pop("notes", ()), OLD_METHOD]
    probes = [{**probe, "names": ()} for probe in manifest["probes"]]
    return manifest | {"settings": settings, "notes": notes, "subjects": (), "probes": probes}


def upgrade_tables(fields: dict[str, Any]) -> dict[str, Any]:
    """Fill in those of the new columns that the old ones imply. The rest stay empty."""
    scores = fields["scores"]
    classified = set(scores["target"][scores["kind"] == "classify"])
    rivals = _rivals_in(fields["settings"]) - classified
    undecided = scores["readable"].isna() | scores["learned"].isna()
    fields["scores"] = table(
        "scores",
        scores.assign(
            twins=scores["untrained"].notna().astype(int),
            rival=scores["target"].isin(rivals),
            reason=undecided.map({True: NO_REASON, False: None}),
        ),
    )
    if (effects := fields.get("effects")) is not None:
        reasons = effects["used"].isna().map({True: NO_REASON, False: None})
        fields["effects"] = table("effects", effects.assign(reason=reasons))
    if (models := fields.get("models")) is not None:
        known = models["source"].isin(["trained", "tracr"])
        fields["models"] = table("models", models.assign(unseen=known))
    return fields


def _rivals_in(settings: dict[str, Any]) -> set[str]:
    """A sweep has them in its [probe] table, and a joined result in each of its parts."""
    own = settings.get("sweep", {}).get("probe", settings).get("rivals") or ()
    inner = map(_rivals_in, settings.get("parts", ()))
    return {*([own] if isinstance(own, str) else own)}.union(*inner)
