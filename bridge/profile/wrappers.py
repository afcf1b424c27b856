"""The entries of a profile's `wrappers`: what stood between the game and the policy in training."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from bridge.profile.document import typed
from bridge.profile.network import Normalizer
from bridge.profile.section import Numbers, Section, Sizes, flat_list, is_none, spelling

_OBSERVATION_KINDS = ("normalize", "clip", "rescale", "flatten", "stack", "transpose", "reshape")
_KINDS = (*_OBSERVATION_KINDS, "clip_actions", "rescale_actions", "in_game")

ArrayNumbers = Annotated[Numbers, BeforeValidator(flat_list)]


class Interval(Section):
    """A lower and an upper end."""

    low: ArrayNumbers = Field(-math.inf, description="The lower end: one number, or one for each value.")
    high: ArrayNumbers = Field(math.inf, description="The upper end.")


def _interval(value: Any) -> Any:
    """One number stands for plus and minus it."""
    value = typed(value)
    return {"low": -value, "high": value} if isinstance(value, int | float) else value


Ends = Annotated[Interval, BeforeValidator(_interval, json_schema_input_type=Interval | float)]


class Rescaling(Section):
    """`x * scale + offset`."""

    scale: ArrayNumbers = Field(1.0, description="The factor: one number, or one for each value.")
    offset: ArrayNumbers = Field(0.0, description="Added after that.")


def _padding(value: Any) -> Any:
    """gymnasium's own words work too."""
    if not isinstance(value, str):
        return flat_list(value)
    word = spelling(value)
    return {"zero": "zeros", "reset": "first"}.get(word, word)


class FrameStack(Section):
    """The last few observations, oldest first."""

    frames: int = Field(ge=1, le=1024, description="How many.")
    padding: Annotated[Literal["zeros", "first"] | Numbers, BeforeValidator(_padding)] = Field(
        description="What stands for frames before the episode: `zeros` (SB3), its `first` (gymnasium), or numbers."
    )
    axis: Annotated[Literal["new", "first", "last"], BeforeValidator(spelling)] | None = Field(
        None, description="A `new` first axis (gymnasium), or joined on the `first` or `last` one (SB3)."
    )


class Wrapper(Section):
    """One wrapper. It has exactly one of these keys, and may have `key`."""

    normalize: Normalizer | None = Field(None, description="Observations are normalized, as by `source.normalizer`.")
    clip: Ends | None = Field(None, description="Observations are clipped to `low` and `high`, or to +- one number.")
    rescale: Rescaling | None = Field(None, description="Observations become `x * scale + offset`.")
    flatten: Literal[True] | tuple[str, ...] | None = Field(
        None, description="Observations become one vector, with indices one-hot. May list a Dict's keys in their order."
    )
    stack: FrameStack | None = Field(None, description="The last few observations are stacked.")
    transpose: tuple[int, ...] | None = Field(
        None, description="An observation's axes are reordered: [2, 0, 1] turns HWC into CHW."
    )
    reshape: Sizes | None = Field(None, description="An observation takes this shape.")
    clip_actions: Ends | None = Field(None, description="Continuous actions are clipped to `low` and `high`.")
    rescale_actions: Ends | None = Field(None, description="Actions of -1 and 1 become `low` and `high`, unclipped.")
    in_game: str | None = Field(None, description="The name of a wrapper whose work is left to the game.")
    key: str | None = Field(None, description="The observation that it applies to. Default: all of them.")

    @property
    def kind(self) -> str:
        """The one key that says what it does."""
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @property
    def changes_observations(self) -> bool:
        """Whether it is an observation wrapper."""
        return self.kind in _OBSERVATION_KINDS

    @property
    def observation_key(self) -> str | None:
        """Its `key`, which a normalizer may also hold itself."""
        return self.key or (self.normalize.key if self.normalize else None)

    @model_validator(mode="after")
    def _is_one_wrapper(self) -> "Wrapper":
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"must have exactly one of {', '.join(_KINDS)}")
        if self.key is not None and not self.changes_observations:
            raise ValueError("may have key only if it changes observations")
        return self


def _entry(value: Any) -> Any:
    """`flatten` needs no value."""
    return {"flatten": True} if spelling(value) == "flatten" else value


def _word(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if is_none(value):
        return "none"
    return "auto" if typed(value) is True else spelling(value)


def _form(value: Any) -> str:
    return "list" if isinstance(value, list | tuple) else "word"


Entry = Annotated[Wrapper, BeforeValidator(_entry, json_schema_input_type=Wrapper | Literal["flatten"])]
Wrappers = Annotated[
    Annotated[Annotated[tuple[Entry, ...], Field(max_length=100)], Tag("list")]
    | Annotated[Literal["auto", "none"], Tag("word")],
    Discriminator(_form),
    BeforeValidator(_word),
]
