"""A live TorchRL policy is a torch module, and is copied like any other."""

from bridge.sources.torch.live import from_object

__all__ = ["from_object"]
