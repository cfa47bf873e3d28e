"""Statistics of a run, and its report."""

__all__: list[str] = []
