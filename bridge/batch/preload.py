"""Importing this module imports all that a worker needs, once, before workers are forked."""

from bridge.startup import quick_imports

with quick_imports():
    import torch

    import bridge.batch.steps
    import bridge.convert.pipeline  # noqa: F401

# There is a worker for each core already.
torch.set_num_threads(1)
