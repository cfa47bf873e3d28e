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
    csr, x = batch.block.with_self_loops().csr, batch.x
    nodes, edges, row = len(x), csr.num_edges, 4 * WIDTH

    def random(*shape: int) -> torch.Tensor:
        return torch.rand(*shape, device=flags.device)

    large, side = random(int(2**28 * flags.scale)), max(64, int(2048 * flags.scale))
    square, product, layer = (
        random(side, side),
        random(side, side),
        torch.nn.Linear(WIDTH, WIDTH).to(flags.device),
    )
    weight, scores, other, order = (
        random(edges),
        random(nodes, 8),
        random(nodes, WIDTH),
        torch.randperm(nodes),
    )
    values, terms = x.clone().requires_grad_(), torch.rand(5, 1).double()
    attended = ops.attend(csr, values, scores, scores)
    passed = edges * (row + 8) + nodes * row
    # Each with the bytes that it moves, or the negative of its operations.
    work = {
        "reading memory in order": (large.sum, large.nbytes),
        "a large dense product": (lambda: torch.mm(square, square, out=product), -2 * side**3),
        "spmm": (lambda: ops.spmm(csr, x, weight), passed),
        "sddmm": (lambda: ops.sddmm(csr, other, x), passed),
        "attend, forward": (lambda: ops.attend(csr, x, scores, scores), passed + 32 * edges),
        "attend, backward": (
            lambda: torch.autograd.grad(attended, values, other, retain_graph=True),
            passed + 128 * edges + 3 * nodes * row,
        ),
        "4 terms of the diffusion series": (
            lambda: polynomial(csr, weight, [x], terms),
            4 * (passed + nodes * row),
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
