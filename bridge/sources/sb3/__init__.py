"""The sb3 source."""
