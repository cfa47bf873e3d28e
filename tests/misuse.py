"""Calls every public name that takes indices with damaged arguments. A crash ends the process.

A call must either raise an ordinary error or give the same result twice, which a read of foreign
memory would seldom do. Under NUMBA_BOUNDSCHECK=1, a kernel's IndexError fails it too.
"""

import copy
import faulthandler
import random
import sys
import warnings
from functools import partial

import torch
from helpers import SMALL_SAMPLERS, built_in, random_edges, sampler

from lightning_gnn import algorithms, ops
from lightning_gnn.encoders import Encoder
from lightning_gnn.graph import CSR, Batch, Block, Graph, Proposal, Seeds
from lightning_gnn.samplers import Sampler
from lightning_gnn.solvers import Diffusion, Solver
from lightning_gnn.tasks import LinkTask, NodeTask
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.link import NegativeSampler

NODES, EDGES, WIDTH = 12, 40, 4
torch.manual_seed(0)
EDGE_INDEX = random_edges(NODES, EDGES)
X, WEIGHT, Y = torch.randn(NODES, WIDTH), torch.rand(EDGES), torch.arange(NODES) % 2
GRAPH = Graph(EDGE_INDEX, X, Y)
TIMED = Graph(EDGE_INDEX, X, Y, edge_attrs={"edge_time": torch.arange(EDGES)})
COLLECTION = Graph([[0, 4], [1, 5]], X, graph_ptr=[0, 4, 8, 12])
A, SOME, MASK = GRAPH.csr, torch.tensor([3, 0, 7]), WEIGHT > 0.5
LINEAR = torch.nn.Linear(WIDTH, 3)
SCORES = torch.randn(NODES, 2)


def product(csr):
    """Uses a structure in both directions."""
    x = torch.ones(min(csr.num_cols, 1000), 2, requires_grad=True)
    out = ops.spmm(csr, x)
    return out, *torch.autograd.grad(out.sum(), x)


def encoded(batch, name="gcn"):
    torch.manual_seed(0)
    return Encoder.create(name).build(batch.graph.spec).eval()(batch)


def sparse_graph(indices, values):
    x = torch.sparse_coo_tensor(indices, values, (NODES, 99), check_invariants=False)
    return encoded(Graph(EDGE_INDEX, x).as_batch())


def compressed_graph(rowptr, col):
    x = torch.sparse_csr_tensor(rowptr, col, WEIGHT, (NODES, 99), check_invariants=False)
    return encoded(Graph(EDGE_INDEX, x).as_batch())


def typed_graph(node_type, edge_type):
    attributes = {"node_attrs": {"node_type": node_type}, "edge_attrs": {"edge_type": edge_type}}
    graph = Graph(EDGE_INDEX, X, **attributes)
    return graph.spec.num_relations < 1000 and encoded(graph.as_batch(), "rgcn")


def sampled(nodes, slots, seed_index, first, second):
    csr = A.among(torch.arange(NODES))[0]
    parts = {"nodes": nodes, "csr": csr, "slots": slots, "seed_index": seed_index}
    return encoded(Batch.sampled(GRAPH, Seeds(SOME), **parts, reach=(first, second, NODES)))


def diffused(name, weight, x):
    solver = Solver.create(name)
    return solver.march(Diffusion(A, weight, torch.tensor(1.0), X, 0.1), (x,), 0, 0.1)[0]


def link_seeds(items, region):
    task = LinkTask()
    stage = task.split(GRAPH).stages["train"]
    return task.seeds(stage, Proposal(items, region=region), 0).nodes


def calls():
    """By name, a function and arguments that it takes."""
    yield "CSR", lambda *a: product(CSR(*a)), (A.rowptr, A.col, NODES)
    yield "CSR.from_pairs", lambda *a: product(CSR.from_pairs(*a)[0]), (*EDGE_INDEX, NODES, NODES)
    yield "CSR.among", lambda *a: product(A.among(*a)[0]), (SOME, torch.tensor([0, 2, 3]))
    yield "CSR.take", lambda rows: product(A.take(rows)[0]), (SOME,)
    yield "CSR.head", lambda *a: product(A.head(*a)), (5, NODES)
    yield "CSR.keep", lambda mask: product(A.keep(mask)), (MASK,)
    yield "CSR.with_loops", lambda *a: product(A.with_loops(*a)[0]), (Y > 0, NODES // 2)
    for name in ("with_one_loop", "with_missing_loops", "beside_own", "transposed", "loops"):
        yield f"CSR.{name}", lambda n, name=name: getattr(CSR(A.rowptr, A.col, n), name)(), (NODES,)
    yield "Block", lambda *a: Block(A, *a).with_self_loops().totals, (GRAPH.block.totals, WEIGHT)
    yield "Block.keep", lambda mask: product(GRAPH.block.keep(mask).csr), (MASK,)
    yield "Block.head", lambda *a: product(GRAPH.block.head(*a).csr), (5, NODES)
    yield "Graph", lambda *a: encoded(Graph(*a).as_batch()), (EDGE_INDEX, X, Y)
    yield "Graph of sparse features", sparse_graph, (EDGE_INDEX, WEIGHT)
    yield "Graph of compressed features", compressed_graph, (A.rowptr, A.col.long())
    yield "Graph of types", typed_graph, (Y, MASK.long())
    yield "Graph.replace", lambda e: encoded(GRAPH.replace(edge_index=e).as_batch()), (EDGE_INDEX,)
    yield "Graph.keep_edges", lambda mask: encoded(GRAPH.keep_edges(mask).as_batch()), (MASK,)
    yield "Graph.subgraph", lambda nodes: encoded(GRAPH.subgraph(nodes).as_batch()), (SOME,)
    yield "Graph.nodes_of", COLLECTION.nodes_of, (torch.tensor([2, 0]),)
    yield "Graph.find_edges", GRAPH.find_edges, (SOME,)
    yield "Graph.identify", GRAPH.identify, (SOME,)
    yield (
        "graph_ptr",
        lambda ptr: COLLECTION.replace(graph_ptr=ptr).graph_index,
        (4 * torch.arange(4),),
    )
    yield "Seeds", lambda n, hide: encoded(GRAPH.as_batch(Seeds(n, hide=hide))), (SOME, SOME)
    yield "Batch.replace", lambda *a: encoded(GRAPH.as_batch().replace(*a)), (X, MASK)
    yield "Batch.sampled", sampled, (torch.arange(NODES), torch.arange(EDGES), SOME, NODES, NODES)
    for reduce in ("sum", "mean", "max"):
        yield "spmm", lambda *a, how=reduce: ops.spmm(A, *a, reduce=how), (X, WEIGHT)
    yield "sddmm", lambda *a: ops.sddmm(A, *a), (X, X, 2)
    yield "edge_sum", lambda *a: ops.edge_sum(A, *a), (SCORES, SCORES)
    for end in ("dst", "src"):
        yield "edge_softmax", lambda a, end=end: ops.edge_softmax(A, a, end), (WEIGHT,)
        yield "edge_normalize", lambda a, end=end: ops.edge_normalize(A, a, end), (WEIGHT,)
    yield "attend", lambda *a: ops.attend(A, *a), (X, SCORES, SCORES)
    for option, values in (("edges", torch.randn(EDGES, 2)), ("prior", WEIGHT), ("bias", X[0])):
        yield "attend", lambda v, o=option: ops.attend(A, X, SCORES, SCORES, **{o: v}), (values,)
    for reduce in (None, "sum", "max"):

        def apply(dst, src, edges, rows, reduce=reduce):
            function = lambda a, b, e: (a * b + e[:, None])[:rows]  # noqa: E731
            return ops.edge_apply(A, function, dst, src, edges=[edges], reduce=reduce)

        yield "edge_apply", apply, (X, X, WEIGHT, EDGES)
    yield "propagate", lambda *a: ops.propagate(A, *a, LINEAR, LINEAR), (X, WEIGHT)
    yield "linear", lambda x: ops.linear(x, LINEAR), (X,)
    yield "dropout", lambda x: ops.dropout(x, 0.5).shape, (X,)
    yield "relu", lambda x: ops.relu(x, 0.5).shape, (X,)
    yield (
        "largest_component",
        lambda e: algorithms.largest_component(Graph(e, X)),
        (EDGE_INDEX,),
    )
    yield "pagerank_top_k", partial(algorithms.pagerank_top_k, A), (WEIGHT, 3)
    for name in built_in("encoders"):
        graph = TIMED if name == "tgat" else GRAPH
        yield name, lambda x, n=name, g=graph: encoded(g.as_batch().replace(x), n), (X,)
    for case in SMALL_SAMPLERS:
        made = sampler(case)
        yield case[0], lambda n, h, s=made: s.draw(GRAPH, Seeds(n, hide=h), 0).n_id, (SOME, SOME)
    temporal = Sampler.create("temporal").for_depth(2)
    yield "temporal", lambda *a: temporal.draw(TIMED, Seeds(*a), 0).n_id, (SOME, SOME + 20, SOME)
    yield "graphs", lambda n: Sampler.create("graphs").draw(COLLECTION, Seeds(n), 0).n_id, (SOME,)
    for name in built_in("readouts"):
        readout, by_graph = Readout.create(name).built(WIDTH), COLLECTION.as_batch().by_graph()[0]
        yield name, lambda x, pool=readout, rows=by_graph: pool(x, rows), (X,)
    for name in built_in("solvers"):
        yield name, partial(diffused, name), (WEIGHT / 9, X)
    stage = LinkTask().split(GRAPH).stages["train"]
    for name in set(built_in("negative_samplers")) - {"historical", "inductive"}:

        def negatives(items, region, name=name):
            queries = stage.queries(items.numpy(), items.numpy() > 0, region.numpy())
            return NegativeSampler.create(name).sample(queries, 2, 0).pairs

        yield name, negatives, (SOME, torch.arange(NODES))
    yield "LinkTask.seeds", link_seeds, (SOME, torch.arange(NODES))
    node_stage = NodeTask().split(GRAPH).stages["train"]
    yield (
        "NodeTask.seeds",
        lambda i: NodeTask().seeds(node_stage, Proposal(i), 0).nodes,
        (SOME % 5,),
    )


def damaged(value, draw):
    far = [-1, -(10**6), NODES, EDGES + 1, 10**6, 2**32 + 1]
    if not isinstance(value, torch.Tensor):
        return draw.choice([0, 1, value - 1, value + 1, *far])
    changed = value.clone()
    if value.dtype is not torch.bool:
        wrong = draw.choice([torch.nan, torch.inf] if value.is_floating_point() else far)
        changed.view(-1)[draw.randrange(value.numel())] = torch.tensor(wrong).to(value.dtype)
    dtype = draw.choice([torch.bool, torch.uint8, torch.int32, torch.int64, torch.float64])
    shorter = value[..., :-1], value[:-1], value[:1], value[:0], value[0]
    others = (
        torch.cat([value, value]),
        value[None],
        value[..., None],
        value.flip(0),
        value.to(dtype),
    )
    return draw.choice([*[changed] * 6, *shorter, *others])


def outcome(function, arguments):
    try:
        result = function(*copy.deepcopy(arguments))
    except Exception as error:
        if isinstance(error, IndexError) and str(error) == "index is out of bounds":  # Numba's
            raise
        return type(error).__name__
    parts = result if isinstance(result, tuple) else (result,)
    return repr([part.tolist() for part in parts if hasattr(part, "tolist")])


def main(trials):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    draw, count = random.Random(0), 0
    for name, function, arguments in calls():
        print(name, flush=True)
        function(*arguments)
        for _ in range(trials):
            changed = list(arguments)
            position = draw.randrange(len(changed))
            changed[position] = damaged(changed[position], draw)
            assert outcome(function, changed) == outcome(function, changed), (name, changed)
            count += 1
    print(f"{count} calls")


if __name__ == "__main__":
    main(int(sys.argv[1]))
