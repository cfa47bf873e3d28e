"""The implementations of the operations, one package for each back end.

Every package has the functions of ``reference``, which also documents them. To add a back end,
write one more such package and return it from ``lightning_gnn.ops.backend.select``.
"""
