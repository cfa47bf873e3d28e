"""``Predictor``: a trained model and its graph, ready for questions."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from lightning_gnn.errors import InputError
from lightning_gnn.serving import explaining, exporting
from lightning_gnn.serving.answers import Answers
from lightning_gnn.serving.explanation import Explanation
from lightning_gnn.serving.loading import prepared_for
from lightning_gnn.serving.state import State
from lightning_gnn.serving.view import View
from lightning_gnn.tasks import EdgeTask, LinkTask
from lightning_gnn.training import GraphModule
from lightning_gnn.training.inference.id_types import integer_columns, with_integers


class Predictor:
    """Answers questions about a graph with a trained model, without a Trainer.

    Each answer is a ``pyarrow.Table`` with the columns of the prediction file; ``to_pandas()``
    makes a data frame of it. Ids that were integers come back as integers. Any thread may call it,
    and the calls take turns.

    ``nodes`` and ``edges`` add rows to the graph for one call, and ``update`` for good. They have
    the columns of the training data, as a data frame, a list of records or a file; or
    ``{type: table}`` and ``{relation: table}``. For data from PyG the columns are ``id`` and ``x``,
    and ``source`` and ``target``. The answer is the one for the whole data with those rows.

    Args:
        model: A trained model. Its weights are copied, so it may go on training.
        data: A ``GraphDataModule``, or anything that one takes as its dataset. By default the data
            of training, which also gives the transforms and other options that are left out.
        device: Where the model computes.

    Example:
        >>> from lightning_gnn import GraphDataModule, GraphModule, Predictor
        >>> data = GraphDataModule("synthetic")
        >>> predictor = Predictor(GraphModule("gcn").build(data.spec), data)
        >>> predictor.predict([7, 3])["id"].to_pylist()
        [7, 3]
    """

    def __init__(self, model: GraphModule, data: Any = None, device: Any = "cpu") -> None:
        if not isinstance(model, GraphModule) or model.spec is None:
            raise InputError("Predictor needs a trained GraphModule. For a file, call its load.")
        self._spec, self._task = model.spec, model.task
        try:
            device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"device={device!r} is not available here. Use cpu.") from error
        encoder, objective = copy.deepcopy((model.encoder, model.objective))
        for part in (encoder, objective):
            part.to(device).eval().requires_grad_(False)
        self._state = State.of(View(encoder, objective, prepared_for(model, data), device))
        self._integer_columns = integer_columns(self._task, self._state.view.graph)
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @classmethod
    def load(
        cls, path: str | Path, data: Any = None, device: Any = "cpu", **overrides: Any
    ) -> Self:
        """Load a checkpoint, or a run folder's best one, and its graph.

        Args:
            path: The file or the folder.
            data: Other data than that of training, as for the constructor.
            device: Where the model computes.
            overrides: Arguments of ``GraphModule`` that the checkpoint does not hold.
        """
        path = Path(path) / "best.ckpt" if Path(path).is_dir() else path
        return cls(GraphModule.load_from_checkpoint(path, **overrides), data, device)

    def predict(
        self,
        ids: Any = None,
        *,
        nodes: Any = None,
        edges: Any = None,
        type: str | None = None,
        time: Any = None,
        embeddings: bool = False,
        logits: bool = False,
    ) -> pa.Table:
        """Predict for some items, in their order. For a link model this is ``recommend``.

        Args:
            ids: Of nodes or graphs; for the task ``edge``, the edges' row numbers. By default all.
            nodes: New nodes, for this call only.
            edges: New edges, for this call only.
            type: The node type of the ids, if several types share them. By default that of the
                nodes that the model was trained on.
            time: For labels in time, the cut-off. By default just after the data's last time.
            embeddings: Add the columns ``embedding_0`` and so on.
            logits: Add a classifier's logits.
        """
        with self._answering(nodes, edges) as answers:
            return self._typed(answers.predict(ids, type, {"time": time}, embeddings, logits))

    def embed(
        self,
        ids: Any = None,
        *,
        nodes: Any = None,
        edges: Any = None,
        type: str | None = None,
        time: Any = None,
        projected: bool = False,
    ) -> pa.Table:
        """The encoder's embeddings of nodes, or of graphs, as ``embedding_0`` and so on.

        Args:
            ids: By default all.
            nodes: New nodes, for this call only.
            edges: New edges, for this call only.
            type: The node type of the ids. Without ids, all nodes of this type.
            time: For a model with cut-offs, the time as of which the nodes are seen.
            projected: For a link model, what its scorer reads. Under the scorer ``dot`` their dot
                products are the scores, as an index of nearest neighbours needs it.
        """
        with self._answering(nodes, edges) as answers:
            return self._typed(answers.embed(ids, type, time, projected))

    def score(self, pairs: Any, *, nodes: Any = None, edges: Any = None) -> pa.Table:
        """Score pairs of nodes as links; for the task ``edge``, predict their labels.

        Args:
            pairs: Rows of two ids, or a table with the edges' columns, such as a relation or a
                time. For the task ``edge`` they also pass messages, as unlabelled edges do.
            nodes: New nodes, for this call only.
            edges: New edges, for this call only.
        """
        self._require("score", LinkTask, EdgeTask)
        with self._answering(nodes, edges) as answers:
            return self._typed(answers.score(pairs))

    def recommend(
        self,
        ids: Any = None,
        k: int = 10,
        *,
        nodes: Any = None,
        edges: Any = None,
        type: str | None = None,
    ) -> pa.Table:
        """Each source's ``k`` best links that are not in the graph, the best first.

        Args:
            ids: The sources. By default all.
            k: How many links each gets, for each relation that is predicted.
            nodes: New nodes, for this call only.
            edges: New edges, for this call only.
            type: The node type of the ids, if several types of source share them.
        """
        self._require("recommend", LinkTask)
        with self._answering(nodes, edges) as answers:
            return self._typed(answers.predict(ids, type, {"top_k": k}))

    def explain(
        self,
        id: Any,
        *,
        nodes: Any = None,
        edges: Any = None,
        type: str | None = None,
        time: Any = None,
        of: str | None = None,
        top: int | None = None,
    ) -> Explanation:
        """The edges and the feature columns that one prediction rests on.

        Args:
            id: As for ``predict``. For a link, the pair ``(source, target)``, or
                ``(source, target, relation)``; a source alone stands for its best new link.
            nodes: New nodes, for this call only.
            edges: New edges, for this call only.
            type: The node type of the id.
            time: For labels in time, the cut-off.
            of: The class, label or target to explain. By default the most likely or the first.
            top: How many edges the test of fidelity removes. By default a quarter, up to 10.
        """
        with self._answering(nodes, edges) as answers:
            view, stage = answers.one_item(id, type, time)
            explanation = explaining.explain(view, stage, of, top)
            return explanation._with_tables(self._typed)

    def update(self, *, nodes: Any = None, edges: Any = None) -> None:
        """Add nodes and edges for all later calls. If a row is refused, none is added.

        They are held in memory: neither the data's files nor the checkpoint change.
        """
        with self._lock, torch.no_grad():
            self._state = self._state.adding(nodes, edges).compacted()

    def export(self, path: str | Path) -> Path:
        """Write encoder and head as ``.pt2`` or ``.onnx``, to run without this package.

        The file is kept only if it gives the model's outputs. ``PATH.json`` describes its inputs.
        """
        with self._lock, torch.no_grad():
            return exporting.export(self._state.view, self._spec, path)

    def _warm_up(self) -> None:
        """Compute what the first answer would have to wait for."""
        with self._answering(None, None) as answers:
            answers.warm_up()

    def describe(self) -> dict[str, Any]:
        """The task, the encoder, and the numbers of nodes and directed edges."""
        state = self._state
        messages = state.additions.messages
        edges = state.view.graph.num_edges + len(messages.sources) - len(messages.replaced)
        names = {"task": self._task.plugin_name(), "encoder": state.view.encoder.plugin_name()}
        return names | {"nodes": state.additions.num_nodes, "edges": edges}

    def __repr__(self) -> str:
        return f"Predictor({', '.join(f'{k}={v!r}' for k, v in self.describe().items())})"

    @contextmanager
    def _answering(self, nodes: Any, edges: Any) -> Iterator[Answers]:
        with self._lock, torch.no_grad():
            answers = Answers(self._state.adding(nodes, edges))
            is_kept = answers.state is self._state
            yield answers
            if is_kept:  # it may have merged its additions into the graph
                self._state = answers.state

    def _typed(self, table: pa.Table) -> pa.Table:
        graph = self._state.view.graph
        names = set(self._integer_columns)
        if "type" in table.column_names and "id" not in names:
            present = np.isin(graph.schema.node_types, table["type"].unique().to_pylist())
            names |= {"id"} if self._state.has_integer_ids[present].all() else set()
        return with_integers(table, names)

    def _require(self, method: str, *tasks: type) -> None:
        if not isinstance(self._task, tasks):
            name = self._task.plugin_name()
            raise InputError(f"A model of the task {name} cannot {method}. Call predict or embed.")
