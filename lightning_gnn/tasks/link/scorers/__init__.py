"""Scorers turn the embeddings of two nodes into a score for their link."""
