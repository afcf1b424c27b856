"""The keys under `source` that say what a bare network cannot: its code, its inputs' scaling, its outputs' meaning."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from bridge.profile.section import Code, FilePath, Numbers, Section, flat_list, is_none, spelling

Meaning = Annotated[
    Literal[
        "actions",
        "indices",
        "mean",
        "log_std",
        "std",
        "mean_log_std",
        "logits",
        "probs",
        "q_values",
        "distribution",
        "state",
        "ignore",
    ],
    BeforeValidator(spelling),
]


def _several(value: Any) -> Any:
    """`none` is an empty list, and one item may stand alone."""
    if is_none(value):
        return ()
    return value if isinstance(value, list | tuple) else [value]


NumbersOrName = Annotated[Numbers | str, BeforeValidator(flat_list)]


class CodeKeys(Section):
    factory: Code | None = Field(
        None, description="Your class or function that builds the network: `file.py:name` or `module:name`. It is run."
    )
    args: tuple[Any, ...] = Field((), description="Positional arguments for `factory`.")
    kwargs: dict[str, Any] = Field({}, description="Keyword arguments for `factory`.")


class ConfigKeys(Section):
    config: FilePath | None = Field(
        None, description="The run's settings, such as config.json or agent.yaml, where they are not in its folder."
    )
    checkpoint_kind: Annotated[Literal["latest", "best"], BeforeValidator(spelling)] | None = Field(
        None,
        description="Which file of a run to take. Default: the latest, or Sample Factory's `load_checkpoint_kind`.",
    )


class ActivationKeys(Section):
    activation: str | None = Field(
        None, description="rsl_rl: the activation, such as `elu`, for a run with no settings."
    )


class Normalizer(Section):
    """`(x - mean) / sqrt(var + epsilon)`, or `(x - mean) / (std + epsilon)`."""

    file: FilePath | None = Field(None, description="An .npz, torch or pickle file; without it, the checkpoint.")
    mean: NumbersOrName = Field("mean", description="The mean, or its name in the file.")
    var: NumbersOrName | None = Field(None, description="The variance, or its name in the file.")
    std: NumbersOrName | None = Field(None, description="The standard deviation, or its name, in place of `var`.")
    epsilon: float = Field(1e-8, ge=0, description="Added to the variance, or to the standard deviation.")
    clip: float | None = Field(None, gt=0, description="The result is clipped to plus and minus this.")
    key: str | None = Field(None, description="The observation that it applies to, where there are several.")


Normalizers = Annotated[
    tuple[Normalizer, ...],
    BeforeValidator(_several, json_schema_input_type=Normalizer | list[Normalizer] | Literal["none", False]),
]


class ActionKeys(Section):
    """Every framework takes these. A source whose row lists them applies them itself."""

    squash: Annotated[Literal["tanh", "none"], BeforeValidator(spelling)] | None = Field(
        None, description="What is applied to a continuous action after any sampling."
    )
    bounds: Annotated[Literal["clip", "rescale", "none"], BeforeValidator(spelling)] | None = Field(
        None, description="How an action reaches `actions.low` and `actions.high`: clipped, or rescaled from -1..1."
    )


class NetworkKeys(ActionKeys):
    outputs: Meaning | tuple[Meaning, ...] | dict[str, Meaning] | None = Field(
        None, description="What the network's outputs mean: one word, a list in their order, or a word for each name."
    )
    log_std: NumbersOrName | None = Field(
        None, description="The log-std of a `mean` output that has none beside it: numbers, or the weight's name."
    )
    log_std_range: tuple[float, float] | None = Field(None, description="The log-std is clamped to this first.")
    flattened: bool | None = Field(
        None, description="One score for each combination of branches. Needed only where the sizes cannot tell."
    )
