"""Telling what TorchRL saved. A state dict that is taken for plain torch converts all the same."""

import re
from pathlib import Path

from bridge.checkpoints.torch_files import peek_index
from bridge.files import peek

MANIFEST = "manifest.json"
_SIGNS = re.compile(rb"module\.\d+\.(module|lstm|gru)\.|standard_normal|torchrl\.|tensordict\.")


def recognize(path: Path) -> bool:
    """Whether `path` is TorchRL's checkpoint folder, or a torch file with names that TorchRL gives."""
    return checkpoint_folder(path) is not None or bool(_SIGNS.search(peek_index(path)))


def checkpoint_folder(path: Path) -> Path | None:
    """The folder that `torchrl.checkpoint.Checkpoint` wrote, if `path` is one or is its manifest."""
    folder = path.parent if path.name == MANIFEST else path
    return folder if b'"torchrl.checkpoint"' in peek(folder / MANIFEST, 1 << 22) else None
