"""From a checkpoint or a live object to a `Policy`, through the framework's source."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bridge.errors import MAY_BE_OURS, InputError
from bridge.messages import alternatives
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.profile.frameworks import FRAMEWORKS, Framework
from bridge.profile.model import source_keys
from bridge.sources.detect import OpenCheckpoint, naming_files_in_archive, open_checkpoint, source_module
from bridge.sources.user_code import check_policy
from bridge.sources.wrappers import around
from bridge.sources.wrappers.environment import outermost_layer
from bridge.sources.wrappers.one_wrapper import STACKS
from bridge.sources.wrappers.saving import check_saved_wrappers
from bridge.sources.wrappers.source_keys import ask_for_stack_axis, with_action_keys, with_observation_keys


def read_policy(profile: Profile, checkpoint: OpenCheckpoint | None = None, env: Any = None) -> Policy:
    """Read the policy in a profile's checkpoint, which may be open already. `env` is the one that it was trained in."""
    if checkpoint is None:
        with open_checkpoint(profile.source) as opened:
            return read_policy(profile, opened, env)
    framework = checkpoint.framework
    _refuse_foreign_keys(profile, framework)

    def load(inner: Profile) -> Policy:
        with _unexpected_contents(profile.source.checkpoint):
            policy = source_module(framework, "load").load(inner)
        return _with_source_keys(policy, inner, framework)

    source = profile.source.model_copy(update={"checkpoint": checkpoint.path})
    with naming_files_in_archive(checkpoint.unpacked_in, profile.source.checkpoint):
        policy = _with_wrappers(load, profile.model_copy(update={"source": source}), framework, env)
    if checkpoint.unpacked_in:
        policy = _rename_folder(policy, checkpoint.unpacked_in, profile.source.checkpoint.parent)
    if env is None:
        policy = policy.with_findings(check_saved_wrappers(profile))
    return policy


def read_object(value: object, profile: Profile, env: Any = None, *, leave_wrappers: bool = False) -> Policy:
    """Read the policy in a live object, or take a `Policy` as it is. `env` is the one that it was trained in.

    Without `env`, the object's own environment is read. With `leave_wrappers`, its wrappers are only warned of.
    """
    if isinstance(value, Policy):
        return _with_wrappers(lambda _: value, profile, None, env)
    framework = _framework_of(value)
    _refuse_foreign_keys(profile, framework)
    own_env = own_environment(value)

    def load(inner: Profile) -> Policy:
        policy = source_module(framework, "live").from_object(value, inner)
        return _with_source_keys(policy, inner, framework, own_env)

    if env is not None or own_env is None or profile.wrappers not in (None, "auto"):
        return _with_wrappers(load, profile, framework, env)
    read = around.without_live_wrappers if leave_wrappers else around.with_own_wrappers
    return _finished(read(load, profile, framework, own_env))


def own_environment(value: object) -> Any:
    """Find the environment that a live object holds, if its framework keeps one there."""
    if isinstance(value, Policy | OpenCheckpoint):
        return None
    environment_of = getattr(source_module(_framework_of(value), "live"), "environment_of", None)
    return None if environment_of is None else environment_of(value)


def _framework_of(value: object) -> Framework:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    for framework in FRAMEWORKS:
        if packages & set(framework.packages):
            return framework
    known = [framework.live_objects for framework in FRAMEWORKS if framework.live_objects]
    raise InputError(f"Cannot convert a {type(value).__name__}. Pass {alternatives(['a path', *known])}.")


def _with_source_keys(policy: Policy, profile: Profile, framework: Framework, own_env: Any = None) -> Policy:
    """Add the keys under `source` that are the same for every framework."""
    if policy.user_code:
        check_policy(policy)
    policy = with_observation_keys(policy, profile)
    env_shows_stack = own_env is not None and any(layer.is_a(*STACKS) for layer in outermost_layer(own_env).chain())
    if not env_shows_stack:
        ask_for_stack_axis(policy, profile)
    source_bounds_its_actions = any("bounds" in section.model_fields for section in framework.keys)
    if not source_bounds_its_actions:
        policy = with_action_keys(policy, profile)
    return policy


def _with_wrappers(load: around.Load, profile: Profile, framework: Framework | None, env: Any) -> Policy:
    """Load a policy, with the wrappers of `env` or those that the profile lists."""
    wrappers = profile.wrappers
    if isinstance(wrappers, tuple) and env is not None:
        raise InputError("There is both an environment and a list of `wrappers`. Keep one.", code="bad-profile")
    if isinstance(wrappers, tuple):
        return _finished(around.with_listed_wrappers(load, profile, wrappers))
    if wrappers == "none":
        return _finished(load(around.with_unset_keys(profile, {"normalizer": ()})))
    if env is not None:
        return _finished(around.with_live_wrappers(load, profile, framework, env))
    if wrappers == "auto":
        raise InputError(
            "`wrappers` is auto, and there is no environment to read them from. Pass it to bridge.convert as `env`, "
            "list the wrappers, or remove the key.",
            code="bad-profile",
        )
    return _finished(load(profile))


def _finished(policy: Policy) -> Policy:
    around.refuse_repeated_normalizer(policy)
    if policy.checkpoint_values is None:
        return policy
    return dataclasses.replace(policy, checkpoint_values=None)  # They may hold a whole optimizer.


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
