"""Read files and data frames into typed columns. Nothing here knows about nodes or edges.

``sources.open_table`` gives a ``Table``, ``Cells`` parses one of its columns, and
``features.encode`` turns that column into a matrix.
"""
