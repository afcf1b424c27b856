"""The distribution behind a result of `sample()`. CleanRL's agents return the draw, and never the distribution."""

import inspect
from typing import Any

from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode


class Draws(TorchFunctionMode):
    """Notes what distributions draw in the block. They still draw, so other uses of a draw show as noise."""

    def __init__(self) -> None:
        super().__init__()
        self.made: dict[int, tuple[Tensor, int, Distribution]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "broadcast_tensors":
            # log_prob hands it the logits and the draw. Getting the same logits back would tie them to the draw.
            args = [x.clone() for x in args]
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or result.is_inference():
            return result
        drawing = _drawing()
        if drawing is None and name in ("detach", "clone"):
            drawing = self.behind(args[0]) if args else None
        if isinstance(drawing, Distribution):
            self.made[id(result)] = (result, result._version, drawing)
        elif name == "__get__":  # A change through `.data` would leave the version as it is.
            self.made.pop(id(args[0]), None)
        return result

    def behind(self, value: Any) -> Any:
        """The distribution, if `value` is one draw from it and unchanged since; otherwise `value`."""
        if id(value) not in self.made:
            return value
        _, version, distribution = self.made[id(value)]
        single = value.ndim == len(distribution.batch_shape + distribution.event_shape)
        return distribution if single and version == value._version else value


def _drawing() -> Distribution | None:
    """The outermost distribution that is drawing now: a transformed one draws from its base."""
    found, frame = None, inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in ("sample", "rsample") and isinstance(frame.f_locals.get("self"), Distribution):
            found = frame.f_locals["self"]
    return found
