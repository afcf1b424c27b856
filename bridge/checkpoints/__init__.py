"""Pickles and archives, read as data: nothing in them is imported or run."""
