"""skrl's torch models that are declared in YAML, of its releases 1 and 2, read without it."""
