"""The link to a running player, over the mlagents-envs package. Start at `session.open_player`."""
