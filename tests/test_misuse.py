"""No public name crashes the interpreter or reads memory that is not its own."""

import os
import subprocess
import sys
from pathlib import Path

import misuse
import pytest
import torch
from misuse import EDGE_INDEX, GRAPH, MASK, NODES, WEIGHT, A, X

from lightning_gnn import InputError, ops
from lightning_gnn.graph import CSR


@pytest.mark.parametrize(
    "call",
    [
        lambda: CSR(A.rowptr, A.col + 1, NODES),
        lambda: CSR(A.rowptr * 2, A.col, NODES),
        lambda: CSR.from_pairs(*EDGE_INDEX, NODES - 1, NODES),
        lambda: CSR.from_pairs(*(EDGE_INDEX - 1), NODES, NODES),
        lambda: A.among(torch.tensor([0, NODES])),
        lambda: ops.edge_apply(A, lambda dst, src: src[:1], X, X, reduce="sum"),
        lambda: GRAPH.keep_edges(MASK.long()),
        lambda: misuse.sparse_graph(EDGE_INDEX + 99, WEIGHT),
    ],
)
def test_an_index_out_of_range_is_an_error(call):
    with pytest.raises(InputError):
        call()


def test_every_operation_is_among_the_misused():
    names = {name for name, _, _ in misuse.calls()}
    assert set(ops.__all__) - names == {"portable", "release_memory", "use_backend"}


@pytest.mark.parametrize("bounds_check", ["0", "1"])
@pytest.mark.slow
def test_damaged_arguments_give_errors_or_steady_results(bounds_check, tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": bounds_check}
    if bounds_check == "1":  # Numba's cache does not tell the two kinds of code apart
        environment["NUMBA_CACHE_DIR"] = str(tmp_path)
    command = [sys.executable, str(Path(misuse.__file__)), "40"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-100:] + done.stderr[-3000:]
    assert done.stdout.endswith("calls\n")
