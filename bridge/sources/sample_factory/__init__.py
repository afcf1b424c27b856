"""Sample Factory, read without it."""
