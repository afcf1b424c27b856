"""A simulated player: a process that speaks the ML-Agents protocol, with no Unity in it."""
