"""From a profile or a live object to a `Policy`, through the framework's source."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.policy.frames import stack_frames
from bridge.profile import Profile
from bridge.profile.model import CommonKeys
from bridge.sources.detect import located
from bridge.sources.diagnosis import check_policy
from bridge.sources.statistics import normalizers
from bridge.sources.table import FRAMEWORKS, Framework


def read_policy(profile: Profile) -> Policy:
    with located(profile.source) as (framework, path):
        source = profile.source.model_copy(update={"checkpoint": path})
        _refuse_foreign_keys(profile, framework)
        with _as_damage(profile.source.checkpoint):
            policy = framework.module("load").load(profile.model_copy(update={"source": source}))
    if path != profile.source.checkpoint:
        policy = _in_archive(policy, path, profile.source.checkpoint)
    return _finish(policy, profile)


def read_object(value: object, profile: Profile) -> Policy:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    for framework in FRAMEWORKS:
        if packages & set(framework.packages):
            _refuse_foreign_keys(profile, framework)
            return _finish(framework.module("live").from_object(value, profile), profile)
    raise InputError(
        f"Cannot convert a {type(value).__name__}. Pass a path, an SB3 model, an RLModule, a TorchRL policy or a "
        "torch module."
    )


def _in_archive(policy: Policy, unpacked: Path, archive: Path) -> Policy:
    """Files are named by their place in the archive, since the temporary folder is gone."""
    top = next(folder for folder in reversed([unpacked, *unpacked.parents]) if folder.name == archive.name)
    return dataclasses.replace(
        policy,
        facts=tuple(fact.replace(str(top), str(archive)) for fact in policy.facts),
        findings=tuple(
            dataclasses.replace(one, message=one.message.replace(str(top), str(archive))) for one in policy.findings
        ),
    )


def _finish(policy: Policy, profile: Profile) -> Policy:
    if policy.user_code:
        check_policy(policy)
    if policy.checkpoint_values is not None:
        statistics = normalizers(profile, policy.inputs, policy.checkpoint_values)
        steps = [list(own.children()) for own in statistics.steps]
        policy = policy.with_steps(steps, facts=statistics.facts)  # type: ignore[arg-type]
    frames = profile.source.frame_stack
    return stack_frames(policy, frames) if frames > 1 and policy.frames == 1 else policy


def _refuse_foreign_keys(profile: Profile, framework: Framework) -> None:
    """A key that is not read would leave the user believing that it was."""
    known = {*CommonKeys.model_fields, *(key for section in framework.keys for key in section.model_fields)}
    if foreign := sorted(profile.source.model_fields_set - known):
        raise InputError(
            f"source.{foreign[0]} has no meaning for {profile.source.checkpoint}, which is read as {framework.name}. "
            "Remove the key, or set source.framework.",
            code="bad-profile",
        )


@contextlib.contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    """A checkpoint can hold any value in any place, and a source takes each to be what its framework writes."""
    try:
        yield
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError, RuntimeError, SyntaxError) as error:
        raise InputError(
            f"{path} does not hold what its framework writes ({type(error).__name__}: {str(error)[:200]}). It is "
            "damaged, or from a version that we do not know. Copy or save it again.",
            code="damaged-file",
        ) from error
