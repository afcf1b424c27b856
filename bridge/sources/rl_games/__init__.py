"""rl_games' `actor_critic` and `soft_actor_critic` networks, read without it."""
