"""The `convert` job, for one model. torch is imported only when there is something to convert."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge.convert.request import as_profile
from bridge.convert.result import ConversionResult
from bridge.convert.validation import add_validation
from bridge.errors import InputError, as_bridge_errors

if TYPE_CHECKING:
    from bridge.builder import ContractModule

__all__ = ["ConversionResult", "build", "convert"]


def convert(
    input: object,
    output: str | Path | None = None,
    *,
    policy: str | int | None = None,
    target: str | Path | None = None,
    source: Mapping[str, Any] | None = None,
    observations: Sequence[Mapping[str, Any]] | None = None,
    actions: Mapping[str, Any] | None = None,
    env: object = None,
    wrappers: str | bool | Sequence[Mapping[str, Any] | str] | None = None,
    behavior: str | Path | None = None,
    behavior_name: str | None = None,
    build: str | Path | None = None,
    deterministic: bool | None = None,
    recording: str | Path | None = None,
    validate: Mapping[str, Any] | None = None,
    **other_keys: object,
) -> ConversionResult:
    """Convert one policy, check the file, and only then give it the name `output`.

    `input` is the path of a profile or a checkpoint, a profile as a mapping, or a live SB3 model, RLModule, TorchRL
    policy or torch module, which is left unchanged. The keywords are the top-level keys of a profile, and override
    those of `input`: for example `deterministic=True` or `source={"frame_stack": 3}`. `policy` is `source.policy`. A
    misspelled keyword gets the same error as in a profile.

    `behavior` is the agent to fit the model to: a prefab, scene, demo or build, "simulated" or "editor". `build` fits
    it to a build's agent, and then plays it there.

    `env` is the environment that the policy was trained in, with its wrappers, which go into the model. It is left
    unchanged. An SB3 model's own is read without being named; `wrappers="none"` leaves its work to the game.

    Raises `InputError` on bad input and `CheckError` on a failed check. A failed validation is reported in the result,
    since the file itself is sound.
    """
    from bridge.convert.pipeline import convert_profile

    with as_bridge_errors():
        profile, live = as_profile(
            input,
            output=output,
            policy=policy,
            target=target,
            source=source,
            observations=observations,
            actions=actions,
            wrappers=wrappers,
            behavior=behavior,
            behavior_name=behavior_name,
            build=build,
            deterministic=deterministic,
            recording=recording,
            validate=validate,
            **other_keys,
        )
        if profile.source.policy == "all":
            raise InputError("`policy: all` gives several models, and this makes one. Use bridge.convert_many.")
        label = input if isinstance(input, str | os.PathLike) else profile.source.checkpoint
        return add_validation(convert_profile(profile, live, str(label), env=env), profile)


def build(input: object, *, policy: str | int | None = None, env: object = None, **keys: Any) -> "ContractModule":
    """The torch module that `convert` would export, given the same keywords. `input` may also be a `Policy`."""
    from bridge.convert.pipeline import assemble

    with as_bridge_errors():
        profile, live = as_profile(input, policy=policy, **keys)
        return assemble(profile, live, env).module
