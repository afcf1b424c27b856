"""Get a reinforcement-learning policy, trained anywhere, into a Unity ML-Agents game."""
