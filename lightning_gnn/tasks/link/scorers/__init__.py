"""Scorers turn the vectors of two nodes into a score for their link."""
