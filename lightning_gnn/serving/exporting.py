"""Write a model as a ``.pt2`` or ONNX file, after checking the file against the model."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_gnn._support.files import local_path, replacing
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, GraphSpec, Seeds
from lightning_gnn.graph.features import widened
from lightning_gnn.graph.schema import starts
from lightning_gnn.graph.unseen import UNSEEN
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.serving.plain_model import INPUTS, PlainModel
from lightning_gnn.serving.view import View
from lightning_gnn.tasks.graph.task import GraphObjective
from lightning_gnn.tasks.heads import RegressionHead
from lightning_gnn.tasks.link.objective import LinkObjective
from lightning_gnn.tasks.link.scorers.base import Pairs
from lightning_gnn.tasks.pretraining.base import PretrainingObjective
from lightning_gnn.training.runs.folder import check_writable

FORMAT = 1
# Of the largest output, or of 1 if that is more.
TOLERANCE = 1e-4
Program = Callable[[list[Tensor]], Tensor]


def checked_path(path: str | Path) -> Path:
    """The file's path, if it can be written with what is installed."""
    file = local_path(path)
    if file.suffix not in (".pt2", ".onnx") or file.is_dir():
        raise InputError(f"{path} is not the name of an exported model. End it in .pt2 or .onnx.")
    if file.suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("ONNX needs the extra onnx. Run: pip install 'lightning-gnn[onnx]'")
    check_writable(file.parent)
    return file


def export(view: View, spec: GraphSpec, path: str | Path) -> Path:
    """``Predictor.export``."""
    file = checked_path(path)
    if view.device.type != "cpu":
        raise InputError("A model is exported from the CPU. Load it without device.")
    model = PlainModel(view.encoder, view.objective, view.prepared.task, spec).eval()
    if view.prepared.sampler.defines_model:
        raise InputError(
            f"The sampler {view.prepared.sampler.plugin_name()} is part of this model, which "
            "therefore cannot be exported. Use Predictor or serve."
        )
    graph = view.stage.graph
    cases = [_case(model, view, part) for part in _parts(graph)]
    description = json.dumps(_description(model, view, graph, cases[0][0]), indent=2)
    with _quietly():
        program = _traced(model, cases[0][0])
        content, run = (
            _as_onnx(program, model.names) if file.suffix == ".onnx" else _as_pt2(program)
        )
    for inputs, expected in cases:
        error = float((run(inputs) - expected).abs().max() / expected.abs().max().clamp(min=1))
        if not error <= TOLERANCE:
            raise InputError(
                f"The exported program differs from the model by {error:.2g}, so {file} was not "
                "written. Use Predictor or serve, and please report the model's options."
            )
    with replacing(file, "wb") as out, replacing(Path(f"{file}.json")) as notes:
        out.write(content)
        notes.write(description)
    return file


def _parts(graph: Graph) -> Iterator[Graph]:
    """Two parts of the real graph that differ in size, and the second without its edges."""
    known = torch.arange(graph.num_nodes)
    for count in (64, 3):
        if graph.graph_ptr is not None:
            nodes = graph.nodes_of(torch.arange(min(count, graph.num_graphs)))[0]
        else:
            seeds = Seeds(known[:: graph.num_nodes // count + 1])
            nodes = NeighborSampler([6, 4]).sample(graph, seeds).graph_nodes.long()
        if UNSEEN in graph.node_attrs:
            nodes = nodes[~graph.node_attrs[UNSEEN][nodes]]
        part = graph.subgraph(nodes)
        yield part
    yield part.keep_edges(torch.zeros(part.num_edges, dtype=torch.bool))


def _case(model: PlainModel, view: View, graph: Graph) -> tuple[list[Tensor], Tensor]:
    """The inputs for a graph, and what the model itself gives."""
    objective: Any = view.objective
    dtype, nodes = view.encoder._precision.dtype, torch.arange(graph.num_nodes)
    ptr = torch.tensor([0, len(nodes)]) if graph.graph_ptr is None else graph.graph_ptr.unique()
    batch = graph.as_batch(Seeds(nodes, targets={"ptr": ptr}))
    pairs = torch.stack([nodes, nodes.roll(1)])
    attributes = graph.edge_attrs
    inputs = {
        "x": None if graph.features is None else widened(graph.features).to(dtype),
        "edge_index": batch.edge_index,
        "embedding_row": graph.embedding_rows,
        "edge_weight": attributes.get("edge_weight", torch.ones(graph.num_edges)).to(dtype),
        "edge_attr": attributes.get("edge_attr", torch.empty(0))
        .reshape(graph.num_edges, model.spec.num_edge_features)
        .to(dtype),
        "edge_type": attributes.get("edge_type", graph.e_id * 0).long(),
        "graph_sizes": ptr.diff(),
        "edge_label_index": pairs,
        "edge_label_type": nodes % max(1, model.spec.num_relations),
    }
    if isinstance(objective, PretrainingObjective):
        expected = view.encoder(batch)
    elif isinstance(objective, LinkObjective):
        vectors = objective.scorer.transform(view.encoder(batch))
        relation = 2 * inputs["edge_label_type"][:, None]  # type: ignore[index]
        expected = objective.scorer(vectors, Pairs(pairs[0, :, None], pairs[1, :, None], relation))[
            :, 0
        ]
    else:
        head = objective.head if isinstance(objective, GraphObjective) else objective
        expected = objective(view.encoder, batch)["output"]
        expected = head._in_units(expected) if isinstance(head, RegressionHead) else expected
    return [inputs[name].contiguous() for name in model.names], expected  # type: ignore[union-attr]


def _traced(model: PlainModel, like: list[Tensor]) -> Any:
    """The examples are zeros in sizes that no other shares, since a file may keep them."""
    sizes = {"nodes": 23, "edges": 37, "graphs": 5, "pairs": 11}
    dimensions = {name: torch.export.Dim(name, max=2**40) for name in sizes}
    examples, shapes = [], []
    for name, values in zip(model.names, like, strict=True):
        shape = list(zip(INPUTS[name][0], values.shape, strict=True))
        examples.append(values.new_zeros([sizes.get(axis, size) for axis, size in shape]))  # type: ignore[arg-type]
        shapes.append({i: dimensions[a] for i, (a, _) in enumerate(shape) if a in sizes})  # type: ignore[index]
    return torch.export.export(
        model, tuple(examples), dynamic_shapes=(tuple(shapes),), strict=False
    )


def _as_pt2(program: Any) -> tuple[bytes, Program]:
    for node in program.graph.nodes:  # they name this machine's files and this package's classes
        for key in ("stack_trace", "nn_module_stack", "source_fn_stack"):
            node.meta.pop(key, None)
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    loaded = torch.export.load(io.BytesIO(buffer.getvalue())).module()
    return buffer.getvalue(), lambda inputs: loaded(*inputs)


def _as_onnx(program: Any, names: list[str]) -> tuple[bytes, Program]:
    import onnxruntime

    options = {"input_names": names, "output_names": ["output"]}
    proto = torch.onnx.export(program, dynamo=True, verbose=False, **options).model_proto  # type: ignore[arg-type,union-attr]
    for node in proto.graph.node:
        del node.metadata_props[:]
    content = proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def run(inputs: list[Tensor]) -> Tensor:
        feed = {name: values.numpy() for name, values in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return content, run


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters speak of their own internals, and the check says whether they succeeded."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _description(model: PlainModel, view: View, graph: Graph, like: list[Tensor]) -> dict[str, Any]:
    def described(name: str, values: Tensor) -> dict[str, Any]:
        axes, meaning = INPUTS[name]
        shape = [n if "features" in str(a) else a for a, n in zip(axes, values.shape, strict=True)]
        dtype = str(values.dtype).removeprefix("torch.")
        return {"name": name, "shape": shape, "dtype": dtype, "meaning": meaning}

    def columns(of: Any) -> list[dict[str, Any]]:
        return [{"start": at, "width": column.width, **asdict(column)} for column, at in starts(of)]

    schema, targets = graph.schema, model.spec.targets
    return {
        "format": FORMAT,
        "inputs": list(map(described, model.names, like)),
        "output": model.output,
        "classes": targets.get("classes"),
        "threshold": view.objective.protocol().get("threshold", targets.get("threshold")),
        "features": columns(schema.columns),
        "edge_features": columns(schema.edge_columns),
        "node_types": schema.node_types,
        "relations": schema.relations,
        "undirected": graph.names.undirected,
        "transforms": view.prepared._transforms.config(),
        "embedded_ids": json.loads(model.spec.embedded_ids or "null"),
    }
