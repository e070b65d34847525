"""Which of a result's models a table's rows belong to."""

from collections.abc import Sequence

import pandas as pd

from counterlens.exceptions import InputError


def labelled_as_in(
    scores: pd.DataFrame, model_key: Sequence[str], rows: pd.DataFrame
) -> pd.DataFrame:
    """The rows, each under the name and axes that `scores` gives the model that made it."""
    owners = scores[[*model_key, "fingerprint"]].drop_duplicates()
    naming = [column for column in (*model_key, "fingerprint") if column in rows]
    parts = []
    for _, part in rows.groupby(naming, sort=False, dropna=False):
        for owner in _owners_of(part[naming].iloc[0], owners).to_dict("records"):
            parts.append(part.assign(**owner))
    return pd.concat(parts, ignore_index=True).astype(owners.dtypes.to_dict())


def _owners_of(made_by: pd.Series, owners: pd.DataFrame) -> pd.DataFrame:
    # A result of format 1 has no fingerprints, so there a name is all that there is to go by.
    unknown = owners["fingerprint"].isna() | pd.isna(made_by["fingerprint"])
    named = (owners["model"] == made_by["model"]) & (owners["language"] == made_by["language"])
    found = owners[(owners["fingerprint"] == made_by["fingerprint"]) | (unknown & named)]
    if found.empty:
        raise InputError(
            f"these rows are of a model that is not in the result: they call it "
            f"{made_by['model']!r}, and its weights, language or input differ from those of "
            f"{', '.join(map(repr, owners['model'].unique()[:5]))}; make them from the same "
            "model or Subject"
        )
    # One model may be in a result several times. Rows that name one of those are for it alone.
    for column, value in made_by.items():
        if (narrowed := found[found[column] == value]).size:
            found = narrowed
    if found["fingerprint"].isna().any() and len(found) > 1:
        raise InputError(
            f"several models of this older result are called {made_by['model']!r}; give the rows "
            "a column for each of its axes"
        )
    return found
