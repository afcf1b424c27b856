"""Running an agent with its exploration noise at zero."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A uniform draw has no zero. Near its top it loses every `random() < epsilon`, and as Gumbel noise it favors no action.
# Where it is simply added, it is a bias, and these two levels give different results.
UNIFORM_LEVELS = (0.999999, 0.99)

_patching = threading.RLock()


@contextlib.contextmanager
def zero_noise(uniform: float = UNIFORM_LEVELS[0]) -> Iterator[None]:
    """In the block, a normal draw gives its mean, a weighted choice its likeliest item, and a uniform draw `uniform`.

    That covers torch, and the functions of `random` and `numpy.random`. Other draws stay random.
    """

    def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + np.zeros(np.shape(scale) if size is None else size)

    def unit_uniform(size: Any = None) -> Any:
        return uniform if size is None else np.full(size, uniform)

    def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if p is not None:
            p = np.eye(len(p))[np.argmax(p)]
        return np.random.default_rng().choice(a, size, replace, p)

    replacements: dict[tuple[Any, str], Callable[..., Any]] = {
        (np.random, "normal"): normal,
        (np.random, "standard_normal"): lambda size=None: normal(size=size),
        (np.random, "randn"): lambda *shape: normal(size=shape),
        (np.random, "random"): unit_uniform,
        (np.random, "random_sample"): unit_uniform,
        (np.random, "rand"): lambda *shape: unit_uniform(shape or None),
        (np.random, "uniform"): lambda low=0.0, high=1.0, size=None: low + unit_uniform(size) * (high - low),
        (np.random, "choice"): choice,
        (random, "gauss"): lambda mu=0.0, sigma=1.0: mu,
        (random, "normalvariate"): lambda mu=0.0, sigma=1.0: mu,
        (random, "random"): unit_uniform,
        (random, "uniform"): lambda a, b: a + uniform * (b - a),
    }
    with _patching, contextlib.ExitStack() as undo, _ZeroTorchNoise(uniform):
        for (module, name), replacement in replacements.items():
            original = getattr(module, name)
            undo.callback(setattr, module, name, original)
            setattr(module, name, _in_this_thread(replacement, original))
        yield


def _in_this_thread(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `replacement` in this thread only, since training may be going on in another."""
    thread = threading.get_ident()

    def draw(*args: Any, **kwargs: Any) -> Any:
        function = replacement if threading.get_ident() == thread else original
        return function(*args, **kwargs)

    return draw


class _ZeroTorchNoise(TorchFunctionMode):
    def __init__(self, uniform: float) -> None:
        super().__init__()
        self.uniform = uniform

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        options = {key: value for key, value in (kwargs or {}).items() if key != "generator"}
        if name in ("randn", "rand"):
            return torch.zeros(*args, **options) + (self.uniform if name == "rand" else 0)
        if name in ("randn_like", "rand_like"):
            return torch.zeros_like(*args, **options) + (self.uniform if name == "rand_like" else 0)
        if name == "normal_":
            return args[0].fill_(args[1] if len(args) > 1 else options.get("mean", 0))
        if name == "normal":
            return _mean_of_normal(*args, **options)
        if name == "multinomial":
            return _likeliest(*args, **options)
        if name == "bernoulli" and len(args) == 1 and not options:
            return (args[0] > 0.5).to(args[0].dtype)
        return func(*args, **(kwargs or {}))


def _mean_of_normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, **options: Any) -> Tensor:
    zeros = torch.zeros_like(torch.as_tensor(std)) if size is None else torch.zeros(size, **options)
    result: Tensor = mean + zeros
    return result


def _likeliest(weights: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    return weights.argmax(-1, keepdim=True).expand(*weights.shape[:-1], num_samples)
