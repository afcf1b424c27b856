"""TorchRL policies. Only `find` can be imported without TorchRL."""
