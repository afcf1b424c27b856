"""Unity: its files, its player and its Editor."""
