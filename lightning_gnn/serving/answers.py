"""From the user's ids to the items of a stage, and to their table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array

from lightning_gnn._tabular.sources import is_path
from lightning_gnn.datasets.tables.new_rows import as_table
from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Stage
from lightning_gnn.graph.id_index import IdIndex, as_id_texts, node_index
from lightning_gnn.graph.unseen import fallback_column
from lightning_gnn.serving.additions import first_free_edge_id
from lightning_gnn.serving.state import State
from lightning_gnn.serving.view import View, positions_of, restricted
from lightning_gnn.tasks import EdgeTask, LinkTask, NodeTask
from lightning_gnn.tasks.link import prediction, user_ids
from lightning_gnn.tasks.link.objective import LinkObjective
from lightning_gnn.tasks.pretraining.base import PretrainingTask
from lightning_gnn.training.inference import predictions, scoring

# These stages list the nodes, whatever the rest of the graph is.
_OF_ANY_NODES = NodeTask.predict_stage, PretrainingTask.predict_stage


@dataclass(eq=False)
class Answers:
    """One call's questions. ``state`` is replaced if they need the additions merged."""

    state: State

    @property
    def _task(self) -> Any:
        return self.state.view.prepared.task

    def predict(
        self,
        ids: Any,
        node_type: str | None,
        query: dict[str, Any],
        embeddings: bool = False,
        logits: bool = False,
    ) -> pa.Table:
        """The rows of some items, for the arguments of the task's ``predict_stage``."""
        view, stage = self._stage(ids, node_type, query, near=True)
        if embeddings and isinstance(self._task, LinkTask):
            raise InputError("A link has no single embedding. Call embed for those of the nodes.")
        return _table(view, stage, embeddings, logits)

    def score(self, pairs: Any) -> pa.Table:
        """The rows of some pairs."""
        if not isinstance(self._task, EdgeTask):
            view = self._whole()
            if not is_path(pairs) and hasattr(pairs, "__len__") and not len(pairs):
                return _table(view, restricted(view.stage, np.arange(0)), False, False)
            if isinstance(pairs, list) and all(isinstance(row, list | tuple) for row in pairs):
                pairs = [_as_record(row) if len(row) == 3 else row for row in pairs]
            if isinstance(pairs, list) and any(isinstance(row, dict) for row in pairs):
                pairs = as_table(pairs, "the pairs")
            return view.table(view.prepared.predict_stage(pairs=pairs))
        first = first_free_edge_id(self.state.view.graph) + self.state.additions.ends.shape[1]
        view = self.state.adding(None, pairs).merged().view
        is_new = view.stage.targets["id"].numpy() >= first
        return _table(view, restricted(view.stage, np.flatnonzero(is_new)), False, False)

    def embed(self, ids: Any, node_type: str | None, time: Any, projected: bool) -> pa.Table:
        """The embeddings of some nodes or graphs."""
        task, objective = self._task, self.state.view.objective
        if projected and not isinstance(objective, LinkObjective):
            raise InputError("projected is for link models. Leave it out.")
        if time is not None and not task.has_cutoffs(self.state.view.graph):
            raise InputError("time is for a model with cut-off times. Leave it out.")
        if task.of_graphs(self.state.view.graph):
            table = self.predict(ids, node_type, {}, embeddings=True)
            return table.select([n for n in table.column_names if n[:10] in ("id", "embedding_")])
        if ids is None:
            view = self._whole()
            nodes = self._all_nodes(node_type)
        else:
            nodes = self._nodes(as_id_texts(ids), node_type)
            view, nodes = self.state.around(nodes) or (self._whole(), nodes)
        index = torch.from_numpy(nodes)
        rows = view.embed(index, time) if len(nodes) else torch.empty(0, view.encoder.out_dim)
        if projected:
            rows = objective.scorer.transform(rows.to(objective._precision))  # type: ignore[operator,union-attr,arg-type]
        rows = rows.to("cpu", torch.promote_types(rows.dtype, torch.float32))
        scoring.check_finite(rows, "model's embedding")
        columns = {f"embedding_{i}": values for i, values in enumerate(rows.t().contiguous())}
        graph = view.graph
        return predictions.as_table(graph.identify(index) | columns | fallback_column(graph, index))

    def one_item(self, id: Any, node_type: str | None, time: Any) -> tuple[View, Stage]:
        """The stage of the item that is to be explained."""
        if not isinstance(self._task, LinkTask):
            view, stage = self._stage(id, node_type, {"time": time}, near=False)
            if len(stage) != 1:
                raise InputError(f"explain takes one id, and got {len(stage)}. Call it for each.")
            return view, stage
        if isinstance(id, tuple | list) and len(id) in (2, 3):
            pair = _as_record(id)
        else:
            best = self.predict(id, node_type, {"top_k": 1}).sort_by([("score", "descending")])
            if not len(best):
                raise InputError(f"{id!r} has no new link to explain. Give (source, target).")
            pair = {
                k: v
                for k, v in best.to_pylist()[0].items()
                if k in ("source", "target", "relation")
            }
        view = self._whole()
        pairs = pa.Table.from_pylist([pair | ({} if time is None else {"time": time})])
        return view, view.prepared.predict_stage(pairs=pairs)

    def warm_up(self) -> None:
        """Index the ids, and answer for the first item."""
        view = self._whole()
        node_index(view.graph)
        if len(view.stage) and not (view.is_sampled and isinstance(self._task, LinkTask)):
            view.table(restricted(view.stage, np.arange(1)))

    def _whole(self) -> View:
        self.state = self.state.merged()
        return self.state.view

    def _stage(
        self, ids: Any, node_type: str | None, query: dict[str, Any], near: bool
    ) -> tuple[View, Stage]:
        """The stage of some items. With ``near`` its graph may be only their neighbourhoods."""
        task = self._task
        query = {name: value for name, value in query.items() if value is not None}
        texts = None if ids is None else as_id_texts(ids)
        of_nodes = not (isinstance(task, EdgeTask) or task.of_graphs(self.state.view.graph))
        if node_type is not None and not of_nodes:
            raise InputError(
                f"The items of the task {task.plugin_name()} have no type. Leave it out."
            )
        nodes = self._nodes(texts, node_type) if texts is not None and of_nodes else None
        local = None
        if near and nodes is not None and len(nodes) and type(task).predict_stage in _OF_ANY_NODES:
            local = self.state.around(nodes)
        view, nodes = local or (self._whole(), nodes)
        top_k = query.pop("top_k", None)
        stage = view.prepared.predict_stage(**query) if query else view.stage

        if texts is None and node_type is not None:
            stage = restricted(stage, positions_of(stage, self._all_nodes(node_type))[1])
        elif texts is not None:
            rows, positions = (
                _named(view, stage, texts) if nodes is None else positions_of(stage, nodes)
            )
            if len(absent := np.setdiff1d(np.arange(len(texts)), rows)):
                when = " at that time" * ("time" in query)
                raise InputError(
                    f"{texts[int(absent[0])].as_py()!r} is not among the items that the model "
                    f"predicts{when} (ids like it: {len(absent):,}). Correct it, or leave it out."
                )
            stage = restricted(stage, positions)
        if top_k is not None:
            check_count("k", top_k)
            stage = prediction.with_top_k(stage, top_k)  # type: ignore[arg-type]
        return view, stage

    def _type_code(self, node_type: str) -> Array:
        names = self.state.view.graph.schema.node_types
        if not names:
            raise InputError("The graph has no node types. Leave type out.")
        check_choice("type", node_type, names)
        return np.array([names.index(node_type)])

    def _all_nodes(self, node_type: str | None) -> Array:
        nodes = np.arange(self.state.additions.num_nodes)
        if node_type is None:
            return nodes
        return nodes[self.state.additions.types_of(nodes) == self._type_code(node_type)]

    def _nodes(self, texts: pa.Array, node_type: str | None) -> Array:
        """The one node for each id. Where types share it, those of the model's items win."""
        additions = self.state.additions
        types = None if node_type is None else self._type_code(node_type)
        rows, nodes = additions.matches(texts, types)
        if len(rows) != len(texts) or (rows != np.arange(len(rows))).any():
            is_usual = np.isin(additions.types_of(nodes), self._usual_types())
            is_kept = is_usual | ~np.isin(rows, rows[is_usual])
            rows, nodes = rows[is_kept], nodes[is_kept]
            counts = np.bincount(rows, minlength=len(texts))
            if (bad := counts != 1).any():
                row = int(bad.argmax())
                problem = (
                    "is the id of several nodes. Set type, if their types differ"
                    if counts[row]
                    else f"is no {node_type or 'node'} of the graph. Correct it, or add it as new"
                )
                raise InputError(
                    f"{texts[row].as_py()[:80]!r} (ids like it: {bad.sum():,}) {problem}."
                )
        return nodes

    def _usual_types(self) -> Array:
        view = self.state.view
        if isinstance(self._task, LinkTask) and "node_type" in view.graph.node_attrs:
            return user_ids.source_types(self._task.links_of(view.graph))
        return np.array(view.encoder.origin.get("item_types", []))


def _as_record(link: Any) -> dict[str, Any]:
    return dict(zip(("source", "target", "relation"), map(str, link), strict=False))


def _named(view: View, stage: Stage, texts: pa.Array) -> tuple[Array, Array]:
    """Pairs of a position in ``texts`` and one among the stage's graphs or edges."""

    def index() -> IdIndex:
        if stage.kind != "graph":
            return IdIndex(pa.array(stage.targets["id"].numpy()))
        return IdIndex(pa.array(view.graph.names.graphs or stage.items.numpy()))

    return stage.cached("id_index", index).matches(texts)


def _table(view: View, stage: Stage, embeddings: bool, logits: bool) -> pa.Table:
    """A table without rows has its columns too, which the first of all items shows."""
    if len(stage):
        return view.table(stage, embeddings, logits)
    return view.table(restricted(view.stage, np.arange(1)), embeddings, logits)[:0]
