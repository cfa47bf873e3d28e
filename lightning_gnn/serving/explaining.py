"""Attribute one prediction to edges and feature columns, through PyG's ``Explainer``."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.explain import Explainer, ExplainerAlgorithm
from torch_geometric.explain import Explanation as Masks

from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Graph, Stage, timeline, timescale
from lightning_gnn.graph.features import SparseRows, widened
from lightning_gnn.graph.reverse import run_starts
from lightning_gnn.graph.schema import starts
from lightning_gnn.serving.admission import is_symmetric
from lightning_gnn.serving.explanation import Explanation
from lightning_gnn.serving.view import View
from lightning_gnn.tasks.graph.task import GraphObjective
from lightning_gnn.tasks.heads import ClassificationHead, MultiLabelHead, RegressionHead
from lightning_gnn.tasks.link.objective import LinkObjective
from lightning_gnn.tasks.link.relations import names_of
from lightning_gnn.tasks.several import SeveralHead

STEPS = 24
RANDOM_DRAWS = 20
MOST_REMOVED = 10


class IntegratedGradients(ExplainerAlgorithm):
    """Integrated gradients (Sundararajan et al. 2017) of masks that rise from 0 to 1.

    The masks of the edges rise with all features there, and then the reverse.
    """

    def forward(self, model: Any, x: Tensor, edge_index: Tensor, **_: Any) -> Masks:
        effects = []
        for rising in range(2):
            masks = [x.new_ones(len(x)), x.new_ones(edge_index.shape[1])]
            total = torch.zeros_like(masks[rising])
            points, weights = np.polynomial.legendre.leggauss(STEPS)
            for point, weight in zip(points, weights, strict=True) if len(total) else ():
                masks[rising] = torch.full_like(total, (point + 1) / 2, requires_grad=True)
                if (value := model.masked(*masks)).requires_grad:
                    total += weight / 2 * torch.autograd.grad(value, masks[rising])[0]
            effects.append(total)
        return Masks(node_mask=effects[0][:, None], edge_mask=effects[1])

    def supports(self) -> bool:
        return True


class Quantity(NamedTuple):
    """The number that is explained: its ``name``, and how to get it from the model's output."""

    name: str
    of: Callable[[Tensor], Tensor]
    is_log_odds: bool


class MaskedModel(torch.nn.Module):
    """One prediction, as a function of masks over the user's feature columns and edges."""

    def __init__(
        self, view: View, batch: Batch, quantity: Quantity, columns: Tensor, edges: Tensor
    ) -> None:
        super().__init__()
        self.view, self.batch, self.quantity = view, batch, quantity
        self.column_of, self.edge_of = columns.to(view.device), edges.to(view.device)

    def value(self, batch: Batch) -> Tensor:
        return self.quantity.of(self.view.objective(self.view.encoder, batch)["output"][0])

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.value(self.batch)[None]

    def masked(self, columns: Tensor, edges: Tensor) -> Tensor:
        x, edge_mask = None, None
        if columns.requires_grad and (features := self.batch.features) is not None:
            factors = columns[self.column_of]
            if isinstance(features, SparseRows):
                x = SparseRows(features.csr, features.values * factors[features.csr.col.long()])
            else:
                x = widened(features) * factors  # type: ignore[assignment]
        if edges.requires_grad:
            edge_mask = edges[self.edge_of]
        return self.value(self.batch.replace(x, edge_mask=edge_mask))


def explain(view: View, stage: Stage, of: str | None, top: int | None) -> Explanation:
    """Explain the stage's one item."""
    if top is not None:
        check_count("top", top)
    graph, batch = stage.graph, view.batch_with_edges(stage)
    if view.encoder.hops is None:  # such an encoder takes all edges among the batch's nodes
        batch = batch.induced()
    quantity = _quantity(view.objective, view.objective(view.encoder, batch).get("output"), of)
    features, column_of = _feature_columns(graph)
    slots = torch.arange(graph.num_edges) if batch.graph_slots is None else batch.graph_slots
    shown_slots, edge_of = _user_edges(graph, slots)
    model = MaskedModel(view, batch, quantity, column_of, edge_of).eval()

    explainer = Explainer(
        model,
        IntegratedGradients(),
        explanation_type="model",
        model_config={"mode": "regression", "task_level": "graph", "return_type": "raw"},
        node_mask_type="object",
        edge_mask_type="object",
    )
    columns = torch.ones(len(features), 1, device=view.device)
    with torch.enable_grad():
        masks = explainer(columns, torch.zeros(2, len(shown_slots), dtype=torch.long))
    effects = masks.edge_mask.cpu()
    if not effects.any() and len(effects) and _depends_on_edges(model):
        raise InputError(
            f"The encoder {view.encoder.plugin_name()} with these options applies no mask to its "
            "messages, so its edges cannot be weighed. Explain a model that sums or averages them."
        )
    order = effects.abs().argsort(descending=True, stable=True)
    if batch.graph_slots is None:  # most of a whole graph is out of reach
        order = order[effects[order] != 0]
    is_users = features["feature"].is_valid()
    return Explanation(
        prediction=view.table(stage),
        explained=quantity.name,
        edges=_with_effects(_edge_columns(graph, shown_slots[order]), effects[order]),
        features=_with_effects(features, masks.node_mask[:, 0].cpu(), is_users),
        fidelity=_fidelity(model, order, top),
    )


def _depends_on_edges(model: MaskedModel) -> bool:
    batch = model.batch
    without = batch.replace(keep_edges=torch.zeros_like(model.edge_of, dtype=torch.bool))
    return not torch.isclose(model.value(without), model.value(batch), atol=1e-5)


def _quantity(objective: Any, output: Tensor | None, of: str | None) -> Quantity:
    head = objective.head if isinstance(objective, GraphObjective) else objective
    if isinstance(head, LinkObjective):
        check_choice("of", of, (None,))
        return Quantity("the score of the link", lambda score: score, True)
    if isinstance(head, SeveralHead) and output is not None:
        parts = head.targets["parts"]
        of = next(iter(parts)) if of is None else of
        check_choice("of", of, parts)
        index, widths = list(parts).index(of), [part["width"] for part in parts.values()]
        inner = _quantity(head.parts[index], output.split(widths, 1)[index], None)
        name = f"{inner.name} of the target {of!r}"
        return Quantity(name, lambda row: inner.of(row.split(widths)[index]), inner.is_log_odds)
    if output is None or not isinstance(head, ClassificationHead | MultiLabelHead | RegressionHead):
        raise InputError(
            "explain needs a model that predicts classes, numbers or links, as the tasks node, "
            "edge, graph and link do."
        )
    names = list(map(str, head.names or range(output.shape[1])))
    if of is not None:
        check_choice("of", str(of), names)
        column = names.index(str(of))
    elif isinstance(head, ClassificationHead):
        column = int(head._predicted({"output": output})[0])
    else:
        column = int(output[0].argmax()) if isinstance(head, MultiLabelHead) else 0
    if isinstance(head, RegressionHead):
        name = "the predicted value" + f" of {names[column]!r}" * (len(names) > 1)
        return Quantity(name, lambda row: head._in_units(row)[column], False)
    if isinstance(head, MultiLabelHead):
        return Quantity(f"the log-odds of {names[column]!r}", lambda row: row[column], True)
    others = [index for index in range(len(names)) if index != column]
    name = f"the log-odds of {names[column]!r}"
    return Quantity(name, lambda row: row[column] - row[others].logsumexp(0), True)


def _feature_columns(graph: Graph) -> tuple[pa.Table, Tensor]:
    """The user's features, and for each column of the matrix its row among them.

    Each entry of a vector, and each value of a list, is a feature of its own. The column that
    marks a node type has no name.
    """
    width = graph.spec.num_features
    names: list[tuple[str | None, str]] = []
    rows: list[int] = []
    for column, _ in starts(graph.schema.columns):
        entries = [""]
        if column.kind in ("list", "vector"):
            entries = [f"[{entry}]" for entry in column.values or range(column.size)]
        rows += [len(names) + min(i, len(entries) - 1) for i in range(column.width)]
        is_marker = column.kind == "type"
        names += [(None if is_marker else column.name + entry, column.owner) for entry in entries]
    if len(rows) != width:  # the features have no names
        names, rows = [(f"x[{i}]", "") for i in range(width)], list(range(width))
    table = {"feature": pa.array([name for name, _ in names], pa.string())}
    if graph.schema.node_types:
        table["type"] = pa.array([owner for _, owner in names], pa.string())
    return pa.table(table), torch.tensor(rows, dtype=torch.long)


def _user_edges(graph: Graph, slots: Tensor) -> tuple[Tensor, Tensor]:
    """One slot for each of the user's edges among ``slots``, and each slot's place among those.

    The two directions of an undirected edge are one edge, and so are an edge and its reverse.
    """
    keys = [graph.e_id[slots].numpy()]
    if is_symmetric(graph):
        ends = np.sort([graph.csr.col[slots].numpy(), graph.csr.rows_of(slots).numpy()], 0)
        names = sorted(graph.edge_attrs.keys() & {"edge_type", "edge_time"})
        keys = [*ends, *(graph.edge_attrs[name][slots].numpy() for name in names)]
    is_added = graph.edge_attrs.get("edge_reversed", torch.zeros_like(graph.e_id))[slots].numpy()
    order = np.lexsort([graph.e_id[slots].numpy(), is_added, *keys])
    is_first = run_starts(keys, order)
    places = np.empty(len(order), np.int64)
    places[order] = is_first.cumsum() - 1
    return slots[order[is_first]], torch.from_numpy(places)


def _edge_columns(graph: Graph, slots: Tensor) -> pa.Table:
    """The edges as the user listed them, also where only a reverse was in reach."""
    attributes = {name: values[slots] for name, values in graph.edge_attrs.items()}
    ends = torch.stack([graph.csr.col[slots].long(), graph.csr.rows_of(slots)])
    is_added = attributes.get("edge_reversed", torch.zeros(len(slots), dtype=torch.bool))
    source, target = map(graph.identify, torch.where(is_added, ends.flip(0), ends))
    columns = {"source": source["id"], "target": target["id"]}
    if "type" in source:
        columns |= {"source_type": source["type"], "target_type": target["type"]}
    if "edge_type" in attributes:
        names, codes = names_of(graph), attributes["edge_type"].long()
        if not graph.names.undirected:
            codes = codes - len(names) // 2 * is_added
        columns["relation"] = pa.array(names).take(codes.numpy())
    if "edge_time" in attributes:
        columns["time"] = timescale.as_dates(attributes["edge_time"].numpy(), timeline.unit(graph))
    return pa.table({k: v.numpy() if isinstance(v, Tensor) else v for k, v in columns.items()})


def _with_effects(table: pa.Table, effects: Tensor, kept: Any = None) -> pa.Table:
    table = table.append_column("importance", pa.array(effects.abs().numpy()))
    table = table.append_column("effect", pa.array(effects.numpy()))
    return (table if kept is None else table.filter(kept)).sort_by([("importance", "descending")])


def _fidelity(model: MaskedModel, order: Tensor, top: int | None) -> dict[str, float]:
    """The prediction once the top edges are really gone, and once as many random ones are."""

    def without(edges: Tensor) -> float:
        is_kept = ~torch.isin(model.edge_of, edges.to(model.edge_of.device))
        value = model.value(model.batch.replace(keep_edges=is_kept) if len(edges) else model.batch)
        return float(value.sigmoid() if model.quantity.is_log_odds else value)

    count = min(len(order), top or min(MOST_REMOVED, math.ceil(len(order) / 4)))
    value, random = without(order[:0]), np.random.default_rng(0)
    draws = [order[random.choice(len(order), count, replace=False)] for _ in range(RANDOM_DRAWS)]
    return {
        "removed": count,
        "value": value,
        "top": abs(without(order[:count]) - value),
        "random": float(np.mean([abs(without(edges) - value) for edges in draws])),
    }
