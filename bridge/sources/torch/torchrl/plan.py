"""A TorchRL policy as a flat list of modules: those that lead to an action, and the keys that they need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensordict.nn import ProbabilisticTensorDictModule, TensorDictModuleWrapper, TensorDictSequential
from torchrl import envs, modules

from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.messages import BLANK

NestedKey = tuple[str, ...]

EXPLORATION = (modules.EGreedyModule, modules.AdditiveGaussianModule, modules.OrnsteinUhlenbeckProcessModule)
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
# Modules that change from step to step, and what to do about each.
_STATEFUL = {
    "VecNorm": "Put its to_observation_norm() in its place.",
    "VecNormV2": "Put its to_observation_norm() in its place.",
    "CatFrames": "Leave it out, and list it as a `stack` under `wrappers`, or use source.frame_stack for zero padding.",
    "MultiStepActorWrapper": "Convert an actor that gives one action for each step.",
}


@dataclass(frozen=True)
class ActionHead:
    """How one action key is written.

    `selector` is the module that samples it or takes the best Q-value; None if the network writes it directly. The
    modules `after` that one change it further.
    """

    key: NestedKey
    selector: Any
    after: tuple[Any, ...]

    @property
    def steps(self) -> tuple[Any, ...]:
        """The modules of this head, in running order."""
        return () if self.selector is None else (self.selector, *self.after)


@dataclass(frozen=True)
class ExecutionPlan:
    """The modules of `body` run before the `heads`, and read `input_keys` from outside.

    `state_keys` maps each key of memory to the key under which its next value is written.
    """

    body: tuple[Any, ...]
    heads: tuple[ActionHead, ...]
    input_keys: tuple[NestedKey, ...]
    state_keys: dict[NestedKey, NestedKey]


def as_key(key: Any) -> NestedKey:
    """Any of TorchRL's ways to write a key, as one flat tuple."""
    if isinstance(key, str):
        return (key,)
    parts: list[str] = []
    for inner in key:
        parts += as_key(inner)
    return tuple(parts)


def dotted(key: NestedKey) -> str:
    """A key as a profile writes it."""
    return ".".join(key)


def in_keys(step: Any) -> list[NestedKey]:
    """The keys that a module reads. Dropout's mask is an input only in training."""
    keys = [as_key(key) for key in step.in_keys or ()]
    return keys[:1] if isinstance(step, modules.ConsistentDropoutModule) else keys


def out_keys(step: Any) -> list[NestedKey]:
    """The keys that a module writes."""
    return [as_key(key) for key in step.out_keys or ()]


def mask_key(step: Any) -> NestedKey | None:
    """The key from which a selector reads its action mask, if it reads one."""
    if isinstance(step, ProbabilisticTensorDictModule):
        keys_by_argument = dict(zip(step.dist_keys, in_keys(step), strict=True))
        return keys_by_argument.get("mask")
    if getattr(step, "action_mask_key", None):
        return as_key(step.action_mask_key)
    return None


def make_plan(policy: Any, wanted: Sequence[str], label: str) -> ExecutionPlan:
    """Find what must run to compute the `wanted` keys; without any, the policy's actions."""
    steps = [step for step in _flatten(policy) if type(step) not in BOOKKEEPING]
    written = _written_keys(steps, label)
    action_keys = _named_keys(written, wanted, label) if wanted else _action_keys(steps, written, label)
    heads = [_head(steps, key, label) for key in action_keys]
    _refuse_inverse_transforms(steps, heads, label)
    state_keys = _state_keys(steps, written, label)

    needed: set[NestedKey] = set()
    in_heads: set[int] = set()
    for head in heads:
        if head.selector is None:
            needed.add(head.key)
        else:
            needed.update(in_keys(head.selector))
        in_heads.update(id(step) for step in head.steps)
    before_heads = [step for step in steps if id(step) not in in_heads]

    # Memory that is read must be written too, and what writes it may read further memory.
    while True:
        body, read = _dependencies(before_heads, needed)
        memory = {key: state_keys[key] for key in read if key in state_keys}
        if needed.issuperset(memory.values()):
            break
        needed.update(memory.values())
    _refuse_stateful(body, label)
    input_keys = tuple(key for key in read if key not in memory)
    return ExecutionPlan(body=tuple(body), heads=tuple(heads), input_keys=input_keys, state_keys=memory)


def _written_keys(steps: Sequence[Any], label: str) -> list[NestedKey]:
    """Every key that a module writes, once, in running order."""
    written: list[NestedKey] = []
    for step in steps:
        if not step.out_keys and not isinstance(step, envs.Transform):
            raise UnsupportedError(
                f"{label} holds a {type(step).__name__} that does not declare which keys it writes. Give it in_keys "
                "and out_keys."
            )
        written += out_keys(step)
    return list(dict.fromkeys(written))


def _flatten(step: Any) -> Iterator[Any]:
    """The modules inside sequences and wrappers. A sequence with a forward method of the user's own stays whole."""
    members: Any
    is_stock = type(step).forward.__module__.partition(".")[0] in ("tensordict", "torchrl")
    if is_stock and isinstance(step, envs.Compose):
        members = step.transforms
    elif is_stock and isinstance(step, TensorDictSequential):
        container: Any = step.module
        members = container.values() if hasattr(container, "values") else container
    elif type(step).forward is TensorDictModuleWrapper.forward:
        members = [step.td_module]
    else:
        yield step
        return
    for member in members:
        yield from _flatten(member)


def _named_keys(written: Sequence[NestedKey], wanted: Sequence[str], label: str) -> list[NestedKey]:
    """A name stands for a key, or for all keys under it."""
    keys = []
    for name in dict.fromkeys(wanted):
        matches = [key for key in written if f"{dotted(key)}.".startswith(f"{name}.")]
        if not matches:
            message = f"{label} writes no key {name}. It writes: {', '.join(map(dotted, written))}."
            raise InputError(message, code="bad-profile")
        keys += matches
    return keys


def _action_keys(steps: Sequence[Any], written: Sequence[NestedKey], label: str) -> list[NestedKey]:
    """The keys called `action`; failing that the sampled ones, or the only one. Sampled keys come first."""
    sampled: list[NestedKey] = []
    for step in steps:
        if isinstance(step, ProbabilisticTensorDictModule):
            sampled += map(as_key, step.dist_sample_keys)
    found = []
    for key in written:
        if "next" not in key and (key[-1] == "action" or (key in sampled and "action" in key)):
            found.append(key)
    found = found or sampled
    if not found and len(written) == 1:
        found = list(written)
    if not found:
        raise MissingKeyError(
            f"{label} writes no key named action. It writes: {', '.join(map(dotted, written))}.",
            {"source.action_keys": BLANK},
        )
    found_and_sampled = [key for key in sampled if key in found]
    return list(dict.fromkeys(found_and_sampled + found))


def _head(steps: Sequence[Any], key: NestedKey, label: str) -> ActionHead:
    """Follow `key` backwards, through modules that read one key, to the module that selects the action."""
    after: list[Any] = []
    current = key
    for step in reversed(steps):
        if current not in out_keys(step):
            continue
        takes_best = isinstance(step, modules.QValueModule) and current == out_keys(step)[0]
        if takes_best or isinstance(step, ProbabilisticTensorDictModule):
            if "indices" in getattr(step, "dist_keys", ()):
                message = f"{label} masks its actions by a list of indices. Give it a boolean `mask`, as Unity has."
                raise UnsupportedError(message, code="unsupported-distribution")
            return ActionHead(key, step, tuple(after))
        read = [current] if isinstance(step, EXPLORATION) else in_keys(step)
        if len(read) != 1:
            break
        after.insert(0, step)
        current = read[0]
    return ActionHead(key, None, ())


def _refuse_inverse_transforms(steps: Sequence[Any], heads: Sequence[ActionHead], label: str) -> None:
    """In the env, a transform ahead of the actor also changed the action on its way back. Here it cannot."""
    for step in steps:
        if not isinstance(step, envs.Transform):
            return
        inverted = {as_key(key) for key in step.in_keys_inv or ()}
        inverted |= {as_key(key) for key in step.out_keys_inv or ()}
        if not isinstance(step, envs.DTypeCastTransform) and any(head.key in inverted for head in heads):
            raise UnsupportedError(
                f"{label} holds the env's {type(step).__name__}, which changed the action on its way to the env, and "
                "does not in a policy. Leave it out, and map the action with source.bounds or a step after the actor."
            )


def _refuse_stateful(body: Sequence[Any], label: str) -> None:
    for step in body:
        for kind in type(step).__mro__:
            if kind.__name__ in _STATEFUL:
                raise UnsupportedError(
                    f"{label} holds a {type(step).__name__}, which changes from step to step. "
                    f"{_STATEFUL[kind.__name__]}",
                    code="forward-remembers",
                )


def _state_keys(steps: Sequence[Any], written: Sequence[NestedKey], label: str) -> dict[NestedKey, NestedKey]:
    """For each key that may be memory, the key under which its next value is written."""
    state_keys = {key[1:]: key for key in written if key[0] == "next"}
    for step in steps:
        if not isinstance(step, RECURRENT):
            continue
        # A cell's first key is its input or output, and its states follow.
        for old, new in zip(in_keys(step)[1:], out_keys(step)[1:], strict=False):
            if new not in (old, ("next", *old)):
                raise UnsupportedError(
                    f"{label} reads its memory from {dotted(old)} and writes it to {dotted(new)}, and only the "
                    f"environment knows what joins the two. Write it to next.{dotted(old)}."
                )
            state_keys[old] = new
    return state_keys


def _dependencies(steps: Sequence[Any], wanted: set[NestedKey]) -> tuple[list[Any], list[NestedKey]]:
    """The modules that `wanted` depends on, and the keys that they read from outside, both in order."""
    body: list[Any] = []
    needed = sorted(wanted)
    written: list[NestedKey] = []
    for step in reversed(steps):
        own = out_keys(step)
        # A module may write just one entry of a nested key, and earlier ones the others.
        wholly_written = [key for key in needed if _lies_in_any(key, own)]
        writes_an_entry = any(_lies_in_any(key, needed) for key in own)
        if wholly_written or writes_an_entry or not own:  # A transform without keys, as DoubleToFloat, may change any.
            body.insert(0, step)
            written += own
            still_needed = [key for key in needed if key not in wholly_written]
            needed = list(dict.fromkeys([*in_keys(step), *still_needed]))
    from_outside = []
    for key in needed:
        is_filled_by_entries = any(entry != key and _lies_in_any(entry, [key]) for entry in written)
        if not is_filled_by_entries:
            from_outside.append(key)
    return body, from_outside


def _lies_in_any(key: NestedKey, outer_keys: Sequence[NestedKey]) -> bool:
    """Whether `key` is one of `outer_keys`, or nested in one."""
    return any(key[: len(outer)] == outer for outer in outer_keys)
