"""The table with which a thread numbers the nodes of a mini-batch."""

import threading

import numpy as np

_thread = threading.local()


def renumbering_table(num_nodes: int) -> np.ndarray:
    """This thread's table from a graph's nodes to their positions in a mini-batch.

    It is all -1, and whoever writes to it must restore that, also after an exception.
    """
    table = getattr(_thread, "table", None)
    if table is None or len(table) < num_nodes:
        table = _thread.table = np.full(num_nodes, -1, np.int32)
    return table
