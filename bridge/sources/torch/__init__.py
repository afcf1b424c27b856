"""Custom torch modules, and TorchRL policies, whose files are the same."""
