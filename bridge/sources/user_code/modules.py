"""Copying and unwrapping the user's torch modules, and leaving the originals as they were."""

import contextlib
import copy
import random
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bridge.sources.user_code.failures import call_user_code, running_user_code

COMPILE_WRAPPER = "_orig_mod"


def strip_compile_prefix(name: str) -> str:
    """A weight's name without the `_orig_mod.` that torch.compile adds wherever it has wrapped a module."""
    return name.replace(f"{COMPILE_WRAPPER}.", "")


def unwrap(value: Any) -> Any:
    """The module inside torch.compile's and DataParallel's wrappers. Anything else is returned as it is."""
    if isinstance(value, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(value.module)
    if isinstance(value, nn.Module) and COMPILE_WRAPPER in value._modules:
        return unwrap(value._modules[COMPILE_WRAPPER])
    return value


def inference_copy(module: nn.Module, *, keep_double: bool = False) -> nn.Module:
    """A copy of a live module that is ours to change, after `prepare_for_inference`.

    Attributes that cannot be copied, such as a lock, an open file or an environment, are shared with the original.
    """
    module = unwrap(module)
    with running_user_code(f"{type(module).__name__} was copied"):
        duplicate = _deep_copy(module)
        for part in duplicate.modules():
            disable_finalizer(part)
        return prepare_for_inference(duplicate, keep_double=keep_double)


def disable_finalizer(duplicate: Any) -> None:
    """Keep a copy's `__del__` from closing the environment or the log that it shares with the original."""
    kind: Any = type(duplicate)
    if hasattr(kind, "__del__") and kind.__module__.partition(".")[0] != "torch":
        members = {"__del__": lambda _: None, "__module__": kind.__module__, "__slots__": ()}
        duplicate.__class__ = type(kind)(kind.__name__, (kind,), members)


def prepare_for_inference(module: nn.Module, *, keep_double: bool = False) -> nn.Module:
    """Unwrap the parts of `module`, and put it on the CPU, in eval mode and in float32. It is changed in place."""
    for part in list(module.modules()):
        for name, child in part.named_children():
            if unwrap(child) is not child:
                setattr(part, name, unwrap(child))
        attributes = vars(part)
        for name, value in attributes.items():
            if isinstance(value, torch.device) or (name == "device" and isinstance(value, str)):
                attributes[name] = torch.device("cpu")
            elif isinstance(value, Tensor) and not value.is_meta:
                attributes[name] = value.detach().cpu()
    tensors = [*module.parameters(), *module.buffers()]
    if any(value.device.type not in ("cpu", "meta") for value in tensors):
        module.cpu()
    is_half = any(value.dtype in (torch.float16, torch.bfloat16) for value in module.parameters())
    if is_half or not keep_double:
        module.float()
    module.eval()
    return module


@contextlib.contextmanager
def undisturbed(*objects: Any) -> Iterator[None]:
    """Run a block without gradients, so that a training script goes on afterwards as if nothing had run.

    The random generators of Python, numpy and torch are put back. So are the attributes of each of `objects`; for a
    torch module that takes in its submodules, their train mode and their buffers.
    """
    holders: list[Any] = []
    buffers: list[tuple[Tensor, Tensor]] = []
    for value in objects:
        if not isinstance(value, nn.Module):
            holders.append(value)
            continue
        holders.extend(value.modules())
        for buffer in value.buffers():
            if not (buffer.is_meta or nn.parameter.is_lazy(buffer)):
                buffers.append((buffer, buffer.detach().clone()))
    dicts = [vars(holder) for holder in holders]
    dicts += [holder._buffers for holder in holders if isinstance(holder, nn.Module)]
    contents = [dict(one.items()) for one in dicts]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for current, before in zip(dicts, contents, strict=True):
            if isinstance(current, dict):  # TorchScript keeps its buffers in a wrapper.
                current.clear()
                current.update(before)
        for buffer, values in buffers:
            if not torch.equal(buffer, values):
                buffer.data.copy_(values)


@contextlib.contextmanager
def replacing_method(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """Replace a method of one object, and not of its class, for the length of the block."""
    attributes = vars(owner)
    earlier = {name: attributes[name]} if name in attributes else {}
    attributes[name] = replacement
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(earlier)


class _DetachWhenCopying(TorchFunctionMode):
    """torch refuses to deep-copy a tensor that was kept from a forward pass, so it is detached first."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def _deep_copy(module: nn.Module) -> nn.Module:
    replacements: dict[int, Any] = {}  # By the id of the original, as deepcopy's memo is.
    for buffer in module.buffers():
        if isinstance(buffer, nn.UninitializedBuffer):
            replacements[id(buffer)] = nn.UninitializedBuffer()
    for part in module.modules():
        for value in vars(part).values():
            if _is_shared_with_copy(value):
                replacements[id(value)] = value
            elif isinstance(value, deque) and len(value) > 1000:
                replacements[id(value)] = value.copy()
    with _DetachWhenCopying():
        with contextlib.suppress(Exception):
            return copy.deepcopy(module, dict(replacements))
        for value in _uncopyable_attributes(module, replacements):
            replacements[id(value)] = value
        duplicate: nn.Module = call_user_code(copy.deepcopy, module, replacements)
    return duplicate


def _is_shared_with_copy(value: Any) -> bool:
    """Acting changes none of these. They are large, and to copy an environment may start another game."""
    kinds = {kind.__name__ for kind in type(value).__mro__}
    is_environment = not kinds.isdisjoint({"Env", "VectorEnv", "VecEnv", "BaseEnv"})
    is_replay_buffer = any("Replay" in kind for kind in kinds)
    return is_environment or is_replay_buffer or isinstance(value, torch.optim.Optimizer)


def _uncopyable_attributes(module: nn.Module, replacements: dict[int, Any]) -> list[Any]:
    torch_internals = vars(nn.Module()).keys()
    submodules = {id(part): part for part in module.modules()}
    uncopyable = []
    for part in module.modules():
        values = [value for name, value in vars(part).items() if name not in torch_internals]
        # A hook may be a method of a logger.
        values += [*part._forward_hooks.values(), *part._forward_pre_hooks.values(), *part._backward_hooks.values()]
        for value in values:
            try:
                copy.deepcopy(value, replacements | submodules)
            except Exception:
                uncopyable.append(value)
    return uncopyable
