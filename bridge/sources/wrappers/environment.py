"""The layers of a live environment, and the values that pass between them.

gymnasium and SB3 are not imported: their classes are known by name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, Space, read_space
from bridge.errors import InputError

Leaves = dict[str, Array]
"""An observation or action, or an episode of them, by the keys of `spaces.leaves`."""

_PACKAGES = ("gymnasium", "gym", "stable_baselines3", "sb3_contrib")
# A subclass that defines one of these no longer does what its stock class does.
_METHODS = {
    *("reset", "step", "step_async", "step_wait", "observation", "observations", "action", "actions"),
    *("normalize", "normalize_obs", "_normalize_obs"),
}


@dataclass(frozen=True, eq=False)
class EnvLayer:
    """One object in the chain from the policy to the game. `inner` is the layer that it wraps; the game has none."""

    env: Any
    inner: "EnvLayer | None"

    @property
    def name(self) -> str:
        """Its class, for messages."""
        return type(self.env).__name__

    @property
    def wrapped(self) -> "EnvLayer":
        """`inner`, for a layer that is known to be a wrapper."""
        return self.chain()[1]

    @property
    def interface(self) -> Literal["single", "vector", "vec_env"]:
        """Whether it is stepped as a gymnasium Env, a gymnasium VectorEnv or an SB3 VecEnv."""
        if self.is_a("VecEnv"):
            return "vec_env"
        return "vector" if self.is_a("VectorEnv") else "single"

    @property
    def stock_name(self) -> str | None:
        """The class of gymnasium's or SB3's that it behaves as; None if a class of the user's changes that."""
        for kind in type(self.env).__mro__:
            if _is_stock(kind):
                return kind.__name__
            if _METHODS & vars(kind).keys():
                return None
        return None

    def is_a(self, *names: str) -> bool:
        """Tell whether it derives from one of these classes of gymnasium's or SB3's."""
        return any(kind.__name__ in names and _is_stock(kind) for kind in type(self.env).__mro__)

    def space(self, kind: Literal["observation", "action"]) -> Space:
        """Read the space of one agent's observations or actions, on the policy's side of this layer."""
        prefix = "single_" if self.interface == "vector" else ""
        return read_space(getattr(self.env, f"{prefix}{kind}_space"), f"The environment's {self.name}")

    def first_agent(self, value: Any) -> Leaves:
        """Copy the arrays out of an observation or action at this layer. Of a vector of environments, the first's."""
        arrays = to_leaves(value)
        if self.interface == "single":
            return arrays
        return {key: values[0] for key, values in arrays.items()}

    def chain(self) -> list["EnvLayer"]:
        """List this layer and all inside it, ending with the game."""
        return [self] if self.inner is None else [self, *self.inner.chain()]


def outermost_layer(env: Any) -> EnvLayer:
    """Take an environment apart. Of several in one process, the first stands for all."""
    layer = EnvLayer(env, None)
    if not layer.is_a("Env", "VectorEnv", "VecEnv"):
        raise InputError(
            f"The environment is a {layer.name}. Pass a gymnasium Env or VectorEnv, or an SB3 VecEnv, with all the "
            "wrappers that it had in training."
        )
    if layer.is_a("VecEnvWrapper"):
        return EnvLayer(env, outermost_layer(env.venv))
    if layer.is_a("Wrapper", "VectorWrapper", "VectorEnvWrapper"):
        return EnvLayer(env, outermost_layer(env.env))
    if layer.is_a("DummyVecEnv", "SyncVectorEnv"):
        return EnvLayer(env, outermost_layer(env.envs[0]))
    return layer


def running_statistics(wrapper: Any) -> list[Any]:
    """Find a wrapper's RunningMeanStd objects, which go on learning at every step."""
    found = []
    for value in vars(wrapper).values():
        candidates = value.values() if isinstance(value, dict) else [value]
        found += [one for one in candidates if type(one).__name__ == "RunningMeanStd"]
    return found


def without_tensor(value: Any) -> Any:
    """A torch tensor as a numpy array, and anything else as it is."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def to_leaves(value: Any) -> Leaves:
    """Copy the arrays out of an observation or an action."""
    if isinstance(value, Mapping):
        parts = {str(key): part for key, part in value.items()}
    elif isinstance(value, tuple):
        parts = {str(index): part for index, part in enumerate(value)}
    else:
        return {"": np.array(without_tensor(value))}
    found = {}
    for key, part in parts.items():
        for inner_key, array in to_leaves(part).items():
            found[f"{key}.{inner_key}" if inner_key else key] = array
    return found


def leaf_shape(leaf: Leaf) -> tuple[int, ...]:
    """The shape of one value of a space."""
    if isinstance(leaf, DiscreteSpace):
        return (len(leaf.sizes),) if leaf.multi else ()
    return leaf.shape


def leaf_dtype(leaf: Leaf) -> np.dtype[Any]:
    """The type of a space's values."""
    return leaf.dtype if isinstance(leaf, Box) else np.dtype(np.int64)


def _is_stock(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _PACKAGES
