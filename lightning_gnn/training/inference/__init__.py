"""Exact evaluation, metrics and predictions."""
