"""Output on the terminal."""

from rich.console import Console


def console() -> Console:
    """A console that never reads users' text as markup."""
    return Console(markup=False, highlight=False, emoji=False)
