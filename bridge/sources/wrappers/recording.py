"""Recording an episode at the game's side of the wrappers, for a profile's `recording`."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, leaves
from bridge.errors import InputError
from bridge.files import write_atomically
from bridge.sources.user_code.modules import replacing_method
from bridge.sources.wrappers.environment import EnvLayer, Leaves, outermost_layer, running_statistics, without_tensor
from bridge.sources.wrappers.live import read_wrappers


def record(
    env: Any,
    act: Callable[[Any], Any],
    path: str | Path,
    *,
    steps: int = 200,
    masks: Callable[[], Any] | None = None,
) -> Path:
    """Play one episode in `env`, and save what the game sent and received as an .npz file at `path`.

    `env` is the training environment with all its wrappers: a gymnasium Env or VectorEnv, or an SB3 VecEnv, of which
    the first is recorded. `act` takes an observation as `env` gives it, and returns the greedy action for `env.step`.
    The episode is cut off after `steps`. `masks`, if given, returns the current action mask, true where allowed.

    `env` is reset and stepped. Its normalizers' statistics are held still meanwhile, as they will be in the model.
    """
    if steps < 1:
        raise InputError(f"steps is {steps}. Record at least one.")
    outer = outermost_layer(env)
    found = read_wrappers(outer)
    observations: list[Leaves] = []
    actions: list[Leaves] = []
    allowed = []
    with _Listener(found.observations_from) as sent, _Listener(found.actions_to) as received, _frozen_statistics(outer):
        observation = env.reset() if outer.interface == "vec_env" else env.reset()[0]
        for _ in range(steps):
            observations.append(sent.observation)
            if masks is not None:
                allowed.append(outer.first_agent(masks())[""])
            result = env.step(without_tensor(act(observation)))
            observation = result[0]
            ended = result[2:-1]  # `terminated` and `truncated`, or SB3's `done`.
            actions.append(received.action)
            if any(np.ravel(flags)[0] for flags in ended):
                break

    arrays = _observation_arrays(found.observations_from, observations) | _action_arrays(found.actions_to, actions)
    if allowed:
        arrays["masks"] = np.stack(allowed).astype(np.float32)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    write_atomically(Path(path), buffer.getvalue())
    return Path(path)


class _Listener:
    """Keeps the last observation that a layer gave and the last action that it got, for the length of a block."""

    def __init__(self, layer: EnvLayer) -> None:
        self.layer = layer
        self.observation: Leaves = {}
        self.action: Leaves = {}
        self.patches = contextlib.ExitStack()

    def __enter__(self) -> "_Listener":
        stepping = ["step_async", "step_wait"] if self.layer.interface == "vec_env" else ["step"]
        for name in ("reset", *stepping):
            self.patches.enter_context(replacing_method(self.layer.env, name, self._listening(name)))
        return self

    def __exit__(self, *_: object) -> None:
        self.patches.close()

    def _listening(self, name: str) -> Callable[..., Any]:
        method = getattr(self.layer.env, name)

        def listen(*args: Any, **kwargs: Any) -> Any:
            if name in ("step", "step_async"):
                self.action = self.layer.first_agent(args[0])
            result = method(*args, **kwargs)
            if name == "reset" and self.layer.interface == "vec_env":  # It returns the observation alone.
                self.observation = self.layer.first_agent(result)
            elif name != "step_async":
                self.observation = self.layer.first_agent(result[0])
            return result

        return listen


@contextlib.contextmanager
def _frozen_statistics(outer: EnvLayer) -> Iterator[None]:
    """Stop the running statistics in every parallel environment from learning."""
    with contextlib.ExitStack() as patches:
        pending = [outer]
        while pending:
            for layer in pending.pop().chain():
                for statistics in running_statistics(layer.env):
                    patches.enter_context(replacing_method(statistics, "update", lambda *_: None))
                if layer.is_a("DummyVecEnv", "SyncVectorEnv"):
                    pending += [outermost_layer(other) for other in layer.env.envs[1:]]
        yield


def _observation_arrays(layer: EnvLayer, steps: list[Leaves]) -> dict[str, Array]:
    """`keys` tells the reader that each `obs_i` is one of training's observations, however Unity's sensors split it."""
    spaces = leaves(layer.space("observation"))
    arrays = {"keys": np.array(list(spaces))}
    for index, (key, leaf) in enumerate(spaces.items()):
        values = np.stack([step[key] for step in steps])
        if isinstance(leaf, DiscreteSpace):
            values = values.reshape(len(steps), -1) - leaf.starts
        arrays[f"obs_{index}"] = values
    return arrays


def _action_arrays(layer: EnvLayer, steps: list[Leaves]) -> dict[str, Array]:
    columns: dict[str, list[Array]] = {}
    for key, leaf in leaves(layer.space("action")).items():
        values = np.stack([step[key] for step in steps]).reshape(len(steps), -1)
        if isinstance(leaf, DiscreteSpace):
            columns.setdefault("discrete", []).append(values - leaf.starts)
        elif isinstance(leaf, Box):
            columns.setdefault("continuous", []).append(values)
        else:  # MultiBinary: a branch of two for each.
            columns.setdefault("discrete", []).append(values)
    return {name: np.concatenate(parts, 1) for name, parts in columns.items()}
