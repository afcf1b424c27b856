"""The rllib source."""
