"""The torchrl source."""
