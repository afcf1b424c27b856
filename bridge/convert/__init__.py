"""The `convert` job, for one model. torch is imported only when there is something to convert."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge.convert.playing import validated
from bridge.convert.request import as_profile
from bridge.convert.result import ConversionResult
from bridge.errors import InputError

if TYPE_CHECKING:
    from bridge.builder import ContractModule

__all__ = ["ConversionResult", "build", "convert"]


def convert(
    input: object,
    output: str | Path | None = None,
    *,
    policy: str | int | None = None,
    target: str | Path | None = None,
    **keys: Any,
) -> ConversionResult:
    """Convert one policy, check the file, and only then give it the name `output`.

    `input` is the path of a profile or a checkpoint, a profile as a mapping, or a live SB3 model, RLModule, TorchRL
    policy or torch module, which is left unchanged. `keys` are top-level profile keys, such as `deterministic=True` or
    `source={"frame_stack": 3}`. Raises `InputError` on bad input and `CheckError` on a failed check. A failed
    validation is reported in the result, since the file itself is sound.
    """
    from bridge.convert.pipeline import convert_profile

    profile, live = as_profile(input, output=output, policy=policy, target=target, **keys)
    if profile.source.policy == "all":
        raise InputError("`policy: all` gives several models, and this makes one. Use bridge.convert_many.")
    label = str(input if isinstance(input, str | Path) else profile.source.checkpoint)
    return validated(convert_profile(profile, live, label), profile)


def build(input: object, *, policy: str | int | None = None, **keys: Any) -> "ContractModule":
    """The torch module that `convert` would export. `input` may also be a `bridge.policy.Policy`."""
    from bridge.convert.pipeline import assemble

    return assemble(*as_profile(input, policy=policy, **keys)).module
