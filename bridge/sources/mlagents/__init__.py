"""Checkpoints of Unity's own trainer, `mlagents-learn`, as written by its releases 0.22 to 1.1."""
