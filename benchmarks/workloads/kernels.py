"""Each kernel's rate, as a share of what this machine's memory or dense product reaches.

Bytes are counted as if no row stayed in a cache, so a share can exceed 100%.
"""

from argparse import Namespace

import torch
from harness import race

from lightning_gnn import ops
from lightning_gnn.graph.rows import gathered
from lightning_gnn.ops.polynomial import polynomial
from workloads.layers import WIDTH, citation_sized


def report(flags: Namespace) -> None:
    batch = citation_sized(flags).as_batch().to(flags.device)
    csr = batch.block.with_self_loops().csr
    x = batch.x
    nodes, edges = len(x), csr.num_edges
    row = 4 * WIDTH  # bytes

    def random(*shape: int) -> torch.Tensor:
        return torch.rand(*shape, device=flags.device)

    large = random(int(2**28 * flags.scale))
    side = max(64, int(2048 * flags.scale))
    square, product = random(side, side), random(side, side)
    layer = torch.nn.Linear(WIDTH, WIDTH).to(flags.device)
    weight = random(edges)
    scores = random(nodes, 8)
    y = random(nodes, WIDTH)
    order = torch.randperm(nodes)
    values = x.clone().requires_grad_()
    terms = torch.rand(5, 1).double()
    attended = ops.attend(csr, values, scores, scores)
    spmm_bytes = edges * (row + 8) + nodes * row
    # Each with the bytes that it moves, or the negative of its operations.
    work = {
        "reading memory in order": (large.sum, large.nbytes),
        "a large dense product": (lambda: torch.mm(square, square, out=product), -2 * side**3),
        "spmm": (lambda: ops.spmm(csr, x, weight), spmm_bytes),
        "sddmm": (lambda: ops.sddmm(csr, y, x), spmm_bytes),
        "attend, forward": (lambda: ops.attend(csr, x, scores, scores), spmm_bytes + 32 * edges),
        "attend, backward": (
            lambda: torch.autograd.grad(attended, values, y, retain_graph=True),
            spmm_bytes + 128 * edges + 3 * nodes * row,
        ),
        "4 terms of the diffusion series": (
            lambda: polynomial(csr, weight, [x], terms),
            4 * (spmm_bytes + nodes * row),
        ),
        "gathering rows": (lambda: gathered(x, order.to(x.device)), 2 * nodes * row),
        "ReLU with dropout": (lambda: ops.relu(x, 0.5), 2 * nodes * row),
        "linear": (lambda: ops.linear(x, layer), -2 * nodes * WIDTH**2),
    }
    seconds = race({name: call for name, (call, _) in work.items()}, flags.rounds or 9)
    rates = {name: amount / seconds[name] / 1e9 for name, (_, amount) in work.items()}
    memory, dense = list(rates.values())[:2]
    print(f"\nKernels on {nodes:,} nodes and {edges:,} edges, {WIDTH} wide")
    for name, rate in rates.items():
        unit, limit = ("GB/s", memory) if rate > 0 else ("GFLOP/s", dense)
        shown = f"{abs(rate):>8.1f} {unit:<8}{rate / limit:>5.0%}"
        print(f"  {name:<44}{1000 * seconds[name]:>9.1f} ms{shown}")
