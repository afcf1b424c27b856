"""From a checkpoint or a live object to a `Policy`, through the framework's source."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from bridge.errors import MAY_BE_OURS, InputError
from bridge.messages import alternatives
from bridge.policy import Policy
from bridge.policy.frames import stack_frames
from bridge.profile import Profile
from bridge.profile.frameworks import FRAMEWORKS, Framework
from bridge.profile.model import source_keys
from bridge.sources.bare.statistics import with_normalizers
from bridge.sources.detect import OpenCheckpoint, open_checkpoint, source_module
from bridge.sources.user_code import check_policy


def read_policy(profile: Profile, checkpoint: OpenCheckpoint | None = None) -> Policy:
    """Read the policy in a profile's checkpoint. Pass `checkpoint` if it is open already."""
    if checkpoint is None:
        with open_checkpoint(profile.source) as opened:
            return read_policy(profile, opened)

    _refuse_foreign_keys(profile, checkpoint.framework)
    source = profile.source.model_copy(update={"checkpoint": checkpoint.path})
    at_path = profile.model_copy(update={"source": source})
    with _unexpected_contents(profile.source.checkpoint):
        policy = source_module(checkpoint.framework, "load").load(at_path)
    policy = _finish(policy, at_path)
    if checkpoint.unpacked_in:
        policy = _rename_folder(policy, checkpoint.unpacked_in, profile.source.checkpoint.parent)
    return policy


def read_object(value: object, profile: Profile) -> Policy:
    """Read the policy in a live object, which is left unchanged."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    for framework in FRAMEWORKS:
        if packages & set(framework.packages):
            _refuse_foreign_keys(profile, framework)
            return _finish(source_module(framework, "live").from_object(value, profile), profile)
    known = [framework.live_objects for framework in FRAMEWORKS if framework.live_objects]
    raise InputError(f"Cannot convert a {type(value).__name__}. Pass {alternatives(['a path', *known])}.")


def _finish(policy: Policy, profile: Profile) -> Policy:
    """Add what the profile says stood between the game and the policy."""
    if policy.user_code:
        check_policy(policy)
    if policy.checkpoint_values is not None:
        policy = with_normalizers(policy, profile, policy.checkpoint_values)
        policy = dataclasses.replace(policy, checkpoint_values=None)  # They may hold a whole optimizer.
    frames = profile.source.frame_stack
    if frames > 1 and policy.frames == 1:
        policy = stack_frames(policy, frames)
    return policy


def _rename_folder(policy: Policy, temporary: Path, shown: Path) -> Policy:
    """Name files by their place in the archive, since the folder that it was unpacked into will be gone."""
    facts = [fact.replace(str(temporary), str(shown)) for fact in policy.facts]
    findings = []
    for finding in policy.findings:
        findings.append(dataclasses.replace(finding, message=finding.message.replace(str(temporary), str(shown))))
    return dataclasses.replace(policy, facts=tuple(facts), findings=tuple(findings))


def _refuse_foreign_keys(profile: Profile, framework: Framework) -> None:
    """A key that is not read would leave the user believing that it was."""
    foreign = sorted(profile.source.model_fields_set - source_keys(framework).keys())
    if foreign:
        raise InputError(
            f"source.{foreign[0]} has no meaning for {profile.source.checkpoint}, which is read as {framework.name}. "
            "Remove the key, or set source.framework.",
            code="bad-profile",
        )


@contextlib.contextmanager
def _unexpected_contents(path: Path) -> Iterator[None]:
    """A checkpoint can hold any value in any place, and a source takes each to be what its framework writes."""
    try:
        yield
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError, RuntimeError, SyntaxError) as error:
        raise InputError(
            f"{path} could not be read ({type(error).__name__}: {str(error)[:200]}). It may be damaged, or from a "
            f"version that we do not know: check that its framework still loads it. {MAY_BE_OURS}",
            code="damaged-file",
        ) from error
