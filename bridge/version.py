"""The package's name in the models that it writes, and its version."""

PRODUCER = "mlagents-bridge"
# Batch state records it, so that a new release converts everything again.
__version__ = "0.2.0"
