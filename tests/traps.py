"""A value that shows whether a pickle was really loaded."""


class Trap:
    """Unpickling it creates the file at `path`."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")
