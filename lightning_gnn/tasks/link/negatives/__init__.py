"""Negative samplers draw the pairs that a link is scored against."""
