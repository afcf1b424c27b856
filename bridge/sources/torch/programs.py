"""TorchScript and torch.export files. torch runs their code as it opens them, so a profile must ask."""

import io
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.files import read_bytes
from bridge.sources.torch.find import ProgramKind
from bridge.sources.user_code import call_user_code


def open_program(path: Path, kind: ProgramKind, *, allowed: bool) -> nn.Module:
    """Open a program, if `source.program` has `allowed` it."""
    if not allowed:
        raise MissingKeyError(
            f"{path} is a {kind} program, and opening it can run code. Allow that only if you trust its origin.",
            {"source.program": "true"},
        )
    file = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch.jit is deprecated.
            if kind == "TorchScript":
                module: nn.Module = torch.jit.load(file, map_location="cpu")  # type: ignore[no-untyped-call]
                return module
            return ExportedModule(torch.export.load(file))
    except Exception as error:
        raise InputError(
            f"torch {torch.__version__} cannot open the {kind} program {path} ({str(error).strip()[:200]}). It is "
            "damaged, or needs another version or a GPU. Save it again on the CPU, or use its state dict.",
            code="damaged-file",
        ) from error


class ExportedModule(nn.Module):
    """An exported program without its checks on the batch size. It was saved in one mode, and cannot change it."""

    def __init__(self, exported: Any) -> None:
        super().__init__()
        program = exported.module()
        for node in list(program.graph.nodes):
            if node.op == "call_module" and node.target == "_guards_fn":
                program.graph.erase_node(node)
        program.recompile()
        self.program = program

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return call_user_code(self.program.forward, *args, **kwargs)

    def train(self, mode: bool = True) -> "ExportedModule":
        for part in self.modules():
            part.training = mode
        return self
