"""Where in the network an operator runs, for messages."""

import inspect
import sys
from pathlib import Path

import torch
from torch import nn

from bridge.builder.recorder.torch_internals import torchscript_line

_OUR_FOLDER = str(Path(__file__).parents[2])
_LIBRARY_FOLDERS = (_OUR_FOLDER, str(Path(torch.__file__).parents[1]), str(Path(inspect.__file__).parent), "<")


class PlaceFinder:
    """Names the layer of `root` that is running, and the line of the user's code."""

    def __init__(self, root: nn.Module) -> None:
        self._layers: dict[int, str] = {}
        self._name_layers(root, "")

    def current(self) -> str:
        """Such as "layer 'net.2' (agent.py, line 12)"."""
        layer, line = None, torchscript_line()
        frame = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_name != "_run_recorded":
            code = frame.f_code
            if line is None and not code.co_filename.startswith(_LIBRARY_FOLDERS):
                line = f"{code.co_filename}, line {frame.f_lineno}"
            if layer is None and code.co_varnames[:1] == ("self",):
                layer = self._layers.get(id(frame.f_locals.get("self")))
            frame = frame.f_back
        place = f"layer {layer!r}" if layer else "the network"
        return f"{place} ({line})" if line else place

    def _name_layers(self, module: nn.Module, path: str) -> None:
        self._layers[id(module)] = path
        # The path through our own wrappers would mean nothing to the user.
        is_ours = type(module).__module__.startswith("bridge.")
        for name, child in module.named_children():
            if id(child) not in self._layers:
                self._name_layers(child, name if is_ours or not path else f"{path}.{name}")
