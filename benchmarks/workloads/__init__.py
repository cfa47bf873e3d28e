"""The workloads of ``suite.py``. Each is a function from the flags to a ``Workload``."""
