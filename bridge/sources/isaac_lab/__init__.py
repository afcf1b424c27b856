"""What the sources for Isaac Lab's trainers share: rl_games, rsl_rl and skrl.

Their checkpoints hold weights alone. The settings are in a YAML file, and the spaces are in neither.
"""
