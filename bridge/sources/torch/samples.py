"""The distribution behind a result of `sample()`. CleanRL's agents return the sample, and never the distribution."""

from typing import Any

from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from bridge.sources.user_code.watcher import call_stack


class SampleTracker(TorchFunctionMode):
    """Notes what distributions sample in the block. They still sample, so other uses of a sample show as noise."""

    def __init__(self) -> None:
        super().__init__()
        # By id: the sample, which is kept alive; its version, which counts in-place changes; and its distribution.
        self.samples: dict[int, tuple[Tensor, int, Distribution]] = {}
        self.log_probs: dict[int, Tensor] = {}  # And entropies.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "broadcast_tensors":
            # log_prob hands it the logits and the sample. Getting the same logits back would tie them to the sample.
            args = [x.clone() for x in args]
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or result.is_inference():
            return result
        if _distribution_in(("log_prob", "entropy")) is not None:
            self.log_probs[id(result)] = result
        origin = _distribution_in(("sample", "rsample"))
        if origin is None and name in ("detach", "clone") and args:
            origin = self.distribution_behind(args[0])
        if isinstance(origin, Distribution):
            self.samples[id(result)] = (result, result._version, origin)
        elif name == "__get__":  # A change through `.data` would leave the version as it is.
            self.samples.pop(id(args[0]), None)
        return result

    def distribution_behind(self, value: Any) -> Any:
        """The distribution, if `value` is one sample from it and unchanged since; otherwise `value`."""
        if id(value) not in self.samples:
            return value
        _, version, distribution = self.samples[id(value)]
        is_one_sample = value.ndim == len(distribution.batch_shape + distribution.event_shape)
        if is_one_sample and version == value._version:
            return distribution
        return value


def _distribution_in(methods: tuple[str, ...]) -> Distribution | None:
    """The outermost distribution on the stack that is in one of `methods`: a transformed one samples from its base."""
    outermost = None
    for frame in call_stack():
        if frame.f_code.co_name in methods and isinstance(frame.f_locals.get("self"), Distribution):
            outermost = frame.f_locals["self"]
    return outermost
