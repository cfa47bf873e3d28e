"""Link prediction on a graph whose edges stay on disk.

Only a sample of the node pairs is listed in memory, each with all its edges. It tells what a link
is, and holds the links of validation and test. All else is read from the graph as a step needs it.
"""
