"""The one exception that reaches users as a message rather than a traceback."""


class InputError(Exception):
    """Something the user gave is unusable. The message names the file or flag, and the cause."""
