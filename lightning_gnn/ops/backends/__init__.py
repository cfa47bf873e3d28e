"""The implementations of the sparse operations, one package for each back end."""
