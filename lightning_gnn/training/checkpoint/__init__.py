"""The checkpoint format, and what a checkpoint remembers of its training data."""
