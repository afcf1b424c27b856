"""rsl_rl's actors and distilled students, in the layouts of its releases 1 to 6, read without it."""
