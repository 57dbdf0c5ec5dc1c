"""The one kind of failure that is shown to the operator as a line, with no traceback."""


class SidewatchError(Exception):
    """Its message names the cause, and the fix where there is one."""
