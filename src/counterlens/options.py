"""The options of `train` and of the analyses: one definition for Python, CLI and sweeps."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from counterlens.exceptions import InputError, suggest

TaskName = Literal["next", "status", "depth", "lm", "accept"]
Recipe = Literal["fast", "paper"]
Positions = Literal["sinusoidal", "learned", "rotary", "none"]
Norm = Literal["pre", "post", "none"]
Kind = Literal["classify", "regress"]
Baseline = Literal["control", "majority", "token_position", "untrained"]
Method = Literal["steer", "swap", "erase"]
CausalTarget = Literal["nonzero", "depth", "top", "distance"]
Part = Literal["causal", "heads", "geometry", "harder"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
BASELINES: tuple[Baseline, ...] = get_args(Baseline)
METHODS: tuple[Method, ...] = get_args(Method)


def plain(value: Any) -> Any:
    """numpy's and torch's numbers and arrays as Python's own."""
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _several(value: Any) -> Any:
    if isinstance(value, str | int):
        return (value,)
    try:
        return tuple(dict.fromkeys(value))
    except TypeError:
        return value  # pydantic names the wrong type better than we could


def _device_name(value: Any) -> Any:
    return str(value) if hasattr(value, "type") else value  # a torch.device


# One value stands for a list of one, and a repeated value counts once.
Several = BeforeValidator(_several)
NotEmpty = Field(min_length=1)


class Checked(BaseModel):
    """A frozen record that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for field in cls.model_fields.values():  # `--help` breaks the lines for itself
            field.description = field.description and " ".join(field.description.split())


class Computed(Checked):
    seed: Seed = 0
    """Sets every random choice."""
    device: Annotated[str, BeforeValidator(_device_name)] | None = None
    """Where the model runs: cpu, cuda, cuda:N or mps. Where it is, if left out."""


class TrainOptions(Computed):
    task: TaskName = "next"
    """next: which symbols may follow. lm: the next token's probability. accept: whether the whole
    string is a member. status: member, prefix or illegal at each token. depth: each counter."""
    recipe: Recipe = "fast"
    """How the model is optimised; the architecture is the same for both."""
    layers: int | None = Field(None, ge=1, le=64)
    """Transformer blocks; 1 if left out, or 2 for a stack language or the accept task."""
    heads: int = Field(4, ge=1, le=64)
    """Attention heads in a block; must divide the width."""
    width: int = Field(32, ge=2, le=4096)
    """Width of the residual stream."""
    mlp_width: int | None = Field(None, ge=1, le=16384)
    """Width of the feed-forward layers; twice the width if left out."""
    positions: Positions = "sinusoidal"
    """How the model is told where a token is."""
    bos: bool | None = None
    """Put a beginning-of-string token first; if left out, only for a stack language. The lm and
    accept tasks always have one."""
    norm: Norm = "pre"
    """Where the layer norms go."""
    steps: int | None = Field(None, ge=1, le=10_000_000)
    """Train for exactly this many steps, in place of the recipe's own rule."""
    snapshot_every: int | None = Field(None, ge=1)
    """Keep the weights at every so many steps."""

    @model_validator(mode="before")
    @classmethod
    def _bos_if_needed(cls, given: Any) -> Any:
        needed = isinstance(given, dict) and str(given.get("task")) in ("lm", "accept")
        return {**given, "bos": True} if needed else given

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
    """Hook names, or patterns such as blocks.*.hook_resid_post; the residual stream at every layer
    if left out."""
    counters: Annotated[tuple[int, ...], Several, NotEmpty] | None = None
    """Counters, numbered from 0; all if left out."""


class ProbeOptions(Located):
    probe_layers: Annotated[tuple[Annotated[int, Field(ge=1, le=6)], ...], Several, NotEmpty] = (1,)
    """Probe sizes, from 1 (linear) to 6."""
    kinds: Annotated[tuple[Kind, ...], Several, NotEmpty] = ("classify",)
    """Classification is scored by accuracy, regression by R²."""
    targets: Annotated[tuple[str, ...], Several, NotEmpty] | None = None
    """What to read: any of depth, nonzero, depth_per_position, total, position, remaining,
    remaining_per_position, state, top and distance. If left out, depth; examine adds a stack's top
    and distance."""
    rivals: Annotated[tuple[str, ...], Several] | None = None
    """Further targets, which are only regressed and get no row in the table of verdicts. If left
    out, none; examine takes those that a probe could mistake for depth."""
    baselines: Annotated[tuple[Baseline, ...], Several] = BASELINES
    """The verdicts need the last three."""
    protocol: Literal["strict", "published"] = "strict"
    """published probes the padding too and splits rows, as the paper's released code does."""
    recipe: Recipe = "fast"
    """How the probes are optimised."""
    every_row: bool = False
    """Fit and score on every string, where the default stops once more would add nothing."""


class InterveneOptions(Located):
    methods: Annotated[tuple[Method, ...], Several, NotEmpty] = METHODS
    """The edits to try."""
    targets: Annotated[tuple[CausalTarget, ...], Several, NotEmpty] | None = None
    """What is edited. If left out, nonzero and depth, and a stack's top and distance."""


class ExamineOptions(ProbeOptions):
    methods: Annotated[tuple[Method, ...], Several, NotEmpty] | None = None
    """The edits to try; for each target the one that decides its verdict, if left out."""
    skip: Annotated[tuple[Part, ...], Several] = ()
    """Parts to leave out: the causal tests, the heads, the picture of the counter (geometry), or
    the probes on longer and deeper strings (harder)."""


class LanguageOptions(Checked):
    """How the command line gives strings."""

    strings: str | None = None
    """A file with a string a line, or how many to sample; up to 10,000 if left out."""
    alphabet: tuple[str, ...] | None = None
    """Other symbols for a built-in language, in its own order."""
    end: str | None = None
    """A marker that ends each line of the file, and is no part of the string."""


class ModelOptions(LanguageOptions):
    """How the command line gives a Subject. A model folder of ours needs none of these."""

    language: str | None = None
    """A name or a .toml file; or text, for documents that the model's tokenizer cuts up."""
    pairs: tuple[str, ...] | None = None
    """For text: the brackets to count; () [] {} if left out."""
    vocab: tuple[str, ...] | None = None
    """A token id for each symbol, as in a=0 b=1; the tokenizer's if left out."""
    prefix: tuple[int, ...] | None = None
    """Ids before every string; the model's BOS if left out, and none if given no ids."""
    suffix: tuple[int, ...] | None = None
    """Ids after every string. For a language model, the first is its end token."""
    task: TaskName | None = None
    """What the logits answer."""
    readout: str | None = None
    """softmax, sigmoid, or a threshold on the softmax. Recognition needs it."""
    answer_at: int = -1
    """For the accept task, the index at which the answer is read."""
    trained_on: str | None = None
    """A file of the model's training strings."""

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.strings, self.language, self.trained_on


Record = TypeVar("Record", bound=BaseModel)


def check(kind: type[Record], values: Mapping[str, Any], where: str) -> Record:
    """`values` as a `kind`, or an InputError that starts with `where` and names the key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise explain(error, where, kind.model_fields) from None


def from_arguments(kind: type[Record], arguments: Mapping[str, Any], where: str) -> Record:
    """The options among a function's arguments, checked. None stands for the default."""
    names = [name for name in kind.model_fields if arguments.get(name) is not None]
    return check(kind, {name: plain(arguments[name]) for name in names}, where)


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
