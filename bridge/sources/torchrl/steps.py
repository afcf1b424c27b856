"""A TorchRL policy as a flat list of steps: those that lead to an action, and the keys that they need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensordict.nn import ProbabilisticTensorDictModule, TensorDictModuleWrapper, TensorDictSequential
from torchrl import envs, modules

from bridge.errors import InputError, MissingKeyError, UnsupportedError

Key = tuple[str, ...]

EXPLORERS = (modules.EGreedyModule, modules.AdditiveGaussianModule, modules.OrnsteinUhlenbeckProcessModule)
RECURRENT = (modules.LSTMModule, modules.GRUModule)
# These come along with an env's other transforms, change no observation, and may not run outside the env.
BOOKKEEPING = (
    envs.StepCounter,
    envs.InitTracker,
    envs.TensorDictPrimer,
    envs.NoopResetEnv,
    envs.RewardSum,
    envs.RewardScaling,
    envs.RewardClipping,
)
_STATEFUL = {
    "VecNorm": "Put its to_observation_norm() in its place.",
    "VecNormV2": "Put its to_observation_norm() in its place.",
    "CatFrames": "Leave it out, and stack the frames in Unity or with source.frame_stack; both pad with zeros.",
    "MultiStepActorWrapper": "Convert an actor that gives one action for each step.",
}


@dataclass(frozen=True)
class Ending:
    """How one action key is written: by a `chooser`, if there is one, and then changed by the steps `after`."""

    key: Key
    chooser: Any
    after: tuple[Any, ...]


@dataclass(frozen=True)
class Plan:
    """`body` runs before the `endings`. It reads `free` from outside, and `carried` from its own last step."""

    body: tuple[Any, ...]
    endings: tuple[Ending, ...]
    free: tuple[Key, ...]
    carried: dict[Key, Key]


def as_key(key: Any) -> Key:
    return (key,) if isinstance(key, str) else tuple(part for inner in key for part in as_key(inner))


def dotted(key: Key) -> str:
    return ".".join(key)


def reads(step: Any) -> list[Key]:
    """Dropout's mask is an input only in training."""
    keys = [as_key(key) for key in step.in_keys or ()]
    return keys[:1] if isinstance(step, modules.ConsistentDropoutModule) else keys


def writes(step: Any) -> list[Key]:
    return [as_key(key) for key in step.out_keys or ()]


def mask_key(step: Any) -> Key | None:
    if isinstance(step, ProbabilisticTensorDictModule):
        return dict(zip(step.dist_keys, reads(step), strict=True)).get("mask")
    return as_key(step.action_mask_key) if getattr(step, "action_mask_key", None) else None


def plan(policy: Any, wanted: Sequence[str], label: str) -> Plan:
    """`wanted` are the keys to compute; without any, the policy's actions."""
    steps = [step for step in _flattened(policy) if type(step) not in BOOKKEEPING]
    if unkeyed := [step for step in steps if not step.out_keys and not isinstance(step, envs.Transform)]:
        raise UnsupportedError(
            f"{label} holds a {type(unkeyed[0]).__name__} that does not declare which keys it writes. Give it in_keys "
            "and out_keys."
        )
    written = list(dict.fromkeys(key for step in steps for key in writes(step)))
    endings = [_ending(steps, key, label) for key in _action_keys(steps, written, wanted, label)]
    _refuse_inverses(steps, endings, label)
    late = [step for ending in endings if ending.chooser is not None for step in (ending.chooser, *ending.after)]
    carried = _carried(steps, written, label)
    needed = {key for one in endings for key in ([one.key] if one.chooser is None else reads(one.chooser))}
    while True:  # What computes a state that is read is needed too.
        body, free = _needed([step for step in steps if not any(step is one for one in late)], needed)
        if not (more := {carried[key] for key in free if key in carried} - needed):
            break
        needed |= more
    for step in body:
        if fix := next((_STATEFUL[kind.__name__] for kind in type(step).__mro__ if kind.__name__ in _STATEFUL), None):
            message = f"{label} holds a {type(step).__name__}, which changes from step to step. {fix}"
            raise UnsupportedError(message, code="forward-remembers")
    kept = {key: carried[key] for key in free if key in carried}
    return Plan(tuple(body), tuple(endings), tuple(key for key in free if key not in kept), kept)


def _flattened(step: Any) -> Iterator[Any]:
    """A sequence with a forward method of the user's own stays one step."""
    stock = type(step).forward.__module__.partition(".")[0] in ("tensordict", "torchrl")
    if stock and isinstance(step, TensorDictSequential | envs.Compose):
        for inner in step.transforms if isinstance(step, envs.Compose) else _members(step.module):
            yield from _flattened(inner)
    elif type(step).forward is TensorDictModuleWrapper.forward:
        yield from _flattened(step.td_module)
    else:
        yield step


def _members(container: Any) -> Any:
    return container.values() if hasattr(container, "values") else container


def _action_keys(steps: Sequence[Any], written: Sequence[Key], wanted: Sequence[str], label: str) -> list[Key]:
    names = ", ".join(map(dotted, written))
    if wanted:
        groups = {name: [key for key in written if f"{dotted(key)}.".startswith(f"{name}.")] for name in wanted}
        if absent := [name for name, keys in groups.items() if not keys]:
            raise InputError(f"{label} writes no key {absent[0]}. It writes: {names}.", code="bad-profile")
        return [key for keys in groups.values() for key in keys]
    drawn = [as_key(key) for s in steps if isinstance(s, ProbabilisticTensorDictModule) for key in s.dist_sample_keys]
    named = [
        key for key in written if "next" not in key and (key[-1] == "action" or (key in drawn and "action" in key))
    ]
    if found := named or drawn or [key for key in written if len(written) == 1]:
        return list(dict.fromkeys([*(key for key in drawn if key in found), *found]))
    raise MissingKeyError(
        f"{label} writes no key named action. It writes: {names}.", {"source.action_keys": dotted(written[-1])}
    )


def _ending(steps: Sequence[Any], key: Key, label: str) -> Ending:
    after: list[Any] = []
    current = key
    for step in reversed(steps):
        if current not in writes(step):
            continue
        if isinstance(step, ProbabilisticTensorDictModule) or (
            isinstance(step, modules.QValueModule) and current == writes(step)[0]
        ):
            if "indices" in getattr(step, "dist_keys", ()):
                message = f"{label} masks its actions by a list of indices. Give it a boolean `mask`, as Unity has."
                raise UnsupportedError(message, code="unsupported-distribution")
            return Ending(key, step, tuple(after))
        sources = [current] if isinstance(step, EXPLORERS) else reads(step)
        if len(sources) != 1:
            break
        after.insert(0, step)
        current = sources[0]
    return Ending(key, None, ())


def _refuse_inverses(steps: Sequence[Any], endings: Sequence[Ending], label: str) -> None:
    """In the env, a transform ahead of the actor also changed the action on its way back. Here it cannot."""
    for step in steps:
        if not isinstance(step, envs.Transform):
            return
        inverted = {as_key(key) for key in (*(step.in_keys_inv or ()), *(step.out_keys_inv or ()))}
        if not isinstance(step, envs.DTypeCastTransform) and any(ending.key in inverted for ending in endings):
            raise UnsupportedError(
                f"{label} holds the env's {type(step).__name__}, which changed the action on its way to the env, and "
                "does not in a policy. Leave it out, and map the action with source.bounds or a step after the actor."
            )


def _carried(steps: Sequence[Any], written: Sequence[Key], label: str) -> dict[Key, Key]:
    """For each key of memory, the key under which its next value is written."""
    carried = {key[1:]: key for key in written if key[0] == "next"}
    for step in (step for step in steps if isinstance(step, RECURRENT)):
        for old, new in zip(reads(step)[1:], writes(step)[1:], strict=False):
            if new not in (old, ("next", *old)):
                raise UnsupportedError(
                    f"{label} reads its memory from {dotted(old)} and writes it to {dotted(new)}, and only the "
                    f"environment knows what joins the two. Write it to next.{dotted(old)}."
                )
            carried[old] = new
    return carried


def _needed(steps: Sequence[Any], wanted: set[Key]) -> tuple[list[Any], list[Key]]:
    """The steps that `wanted` depends on, and the keys that they read from outside, both in order."""
    body: list[Any] = []
    needed = sorted(wanted)
    for step in reversed(steps):
        met = [key for key in needed if any(_overlap(key, own) for own in writes(step))]
        if met or not writes(step):  # A transform without keys, such as DoubleToFloat, may change any.
            body.insert(0, step)
            # A step may write just one entry of a nested key, and earlier steps the others.
            whole = [key for key in met if any(key[: len(own)] == own for own in writes(step))]
            needed = list(dict.fromkeys([*reads(step), *(key for key in needed if key not in whole)]))
    inner = [own for step in body for own in writes(step)]
    return body, [key for key in needed if not any(own != key == own[: len(key)] for own in inner)]


def _overlap(first: Key, second: Key) -> bool:
    return first[: len(second)] == second[: len(first)]
