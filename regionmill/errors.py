"""The one exception that users are meant to see."""


class RegionmillError(Exception):
    """A refusal that the user can act on. Its text is one line: the file or setting, and why."""
