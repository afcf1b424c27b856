"""TorchRL's files are torch's. What the factory returns tells the two apart."""

from bridge.sources.torch.load import load

__all__ = ["load"]
