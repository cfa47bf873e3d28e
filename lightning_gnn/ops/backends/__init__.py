"""The implementations of the operations, one package for each back end.

Every package has the functions that ``Operation`` subclasses name. ``reference`` documents them.
To add a back end, write one more such package and return it from ``ops.backend.on``.
"""


class LaunchError(RuntimeError):
    """A back end could not compile or start a kernel, so that another one must take over."""
