"""The options of `train`, `probe` and `intervene`: one definition for Python, CLI and sweeps."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from counterlens.exceptions import InputError, suggest

Task = Literal["next", "status", "depth"]
Recipe = Literal["fast", "paper"]
Positions = Literal["sinusoidal", "learned", "rotary", "none"]
Norm = Literal["pre", "post", "none"]
Kind = Literal["classify", "regress"]
Baseline = Literal["control", "majority", "token_position", "untrained"]
Method = Literal["steer", "swap", "erase"]
CausalTarget = Literal["nonzero", "depth"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def _as_tuple(value: Any) -> Any:
    if value is None:
        return None
    return (value,) if isinstance(value, str | int) else tuple(dict.fromkeys(value))


def _several(value: Any) -> Any:
    try:
        return _as_tuple(value)
    except TypeError:
        return value  # pydantic names the wrong type better than we could


# One value stands for a list of one, and a repeated value counts once.
Several = BeforeValidator(_several)
NotEmpty = Field(min_length=1)


class Checked(BaseModel):
    """A frozen record that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Computed(Checked):
    seed: Seed = 0
    """Sets every random choice."""
    device: str = "cpu"
    """Where the work runs: cpu, cuda or cuda:N."""


class TrainOptions(Computed):
    task: Task = "next"
    """next: which symbols may follow. status: member, prefix or illegal. depth: each counter."""
    recipe: Recipe = "fast"
    """How the model is optimised; the architecture is the same for both."""
    layers: int = Field(1, ge=1, le=64)
    """Transformer blocks."""
    heads: int = Field(4, ge=1, le=64)
    """Attention heads in a block; must divide the width."""
    width: int = Field(32, ge=2, le=4096)
    """Width of the residual stream."""
    mlp_width: int | None = Field(None, ge=1, le=16384)
    """Width of the feed-forward layers; twice the width if left out."""
    positions: Positions = "sinusoidal"
    """How the model is told where a token is."""
    bos: bool = False
    """Put a beginning-of-string token first."""
    norm: Norm = "pre"
    """Where the layer norms go."""
    steps: int | None = Field(None, ge=1, le=10_000_000)
    """Train for exactly this many steps, in place of the recipe's own rule."""
    snapshot_every: int | None = Field(None, ge=1)
    """Keep the weights at every so many steps."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads={self.heads} does not divide width={self.width}")
        if self.positions == "rotary" and self.width // self.heads % 2:
            raise ValueError(
                f"rotary positions turn pairs of coordinates, and width={self.width} over "
                f"heads={self.heads} leaves an odd number to a head"
            )
        return self


class Located(Computed):
    hooks: Annotated[tuple[str, ...], Several, NotEmpty] | None = None
    """Hook names; the residual stream at every layer if left out."""
    counters: Annotated[tuple[int, ...], Several, NotEmpty] | None = None
    """Counters, numbered from 0; all if left out."""


class ProbeOptions(Located):
    probe_layers: Annotated[tuple[Annotated[int, Field(ge=1, le=6)], ...], Several, NotEmpty] = (1,)
    """Probe sizes, from 1 (linear) to 6."""
    kinds: Annotated[tuple[Kind, ...], Several, NotEmpty] = ("classify",)
    """Classification is scored by accuracy, regression by R²."""
    targets: Annotated[tuple[str, ...], Several, NotEmpty] = ("depth",)
    """Any of depth, nonzero, depth_per_position, total and position."""
    rivals: Annotated[tuple[str, ...], Several] = ()
    """Further targets, which are only regressed: a cheap way to rank what a hook stores."""
    baselines: Annotated[tuple[Baseline, ...], Several] = (
        "control",
        "majority",
        "token_position",
        "untrained",
    )
    """The verdicts need the last three."""
    protocol: Literal["strict", "published"] = "strict"
    """published probes the padding too and splits rows, as the paper's released code does."""
    recipe: Recipe = "fast"
    """How the probes are optimised."""


class InterveneOptions(Located):
    methods: Annotated[tuple[Method, ...], Several, NotEmpty] = ("steer", "swap", "erase")
    """The edits to try."""
    targets: Annotated[tuple[CausalTarget, ...], Several, NotEmpty] = ("nonzero", "depth")
    """What is edited: whether the counter is above zero, or its value."""


Record = TypeVar("Record", bound=BaseModel)


def check(kind: type[Record], values: Mapping[str, Any], where: str) -> Record:
    """`values` as a `kind`, or an InputError that starts with `where` and names the key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise explain(error, where, kind.model_fields) from None


def explain(error: ValidationError, where: str, known: Iterable[str] = ()) -> InputError:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys = [part for part in first["loc"] if isinstance(part, str)]
    place = f"{where}: " + (f"key {'.'.join(keys)!r} " if keys else "")
    if first["type"] == "extra_forbidden":
        hint = f"; {suggest(keys[-1], known)}" if len(keys) == 1 else ""
        return InputError(f"{place}is unknown{hint}")
    if first["type"] == "missing":
        return InputError(f"{place}is missing")
    reason = first["msg"].removeprefix("Value error, ")
    given = f"is {first['input']!r:.80}: " if keys else ""
    return InputError(f"{place}{given}{reason[0].lower()}{reason[1:]}")
