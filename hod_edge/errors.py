"""The exception and the warning that this package raises."""


class HodError(Exception):
    """Something the caller can put right. The message names the cause and the fix."""


class HodWarning(UserWarning):
    """The call worked, but probably not as the caller meant it to."""
