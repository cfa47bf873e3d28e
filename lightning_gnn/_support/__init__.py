"""Plumbing that knows nothing of graphs: files and the clock."""
