"""A whole run: its folder, console output, early stopping and resuming."""
