"""The table with a row for each graph of a collection."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.datasets.tables import labels
from lightning_gnn.datasets.tables.options import LabelOptions, NodeOptions, as_list
from lightning_gnn.datasets.tables.reader import Reader, stage_masks
from lightning_gnn.datasets.tables.vocabulary import assign_by_name, column_named_for
from lightning_gnn.errors import InputError


@dataclass(frozen=True, eq=False)
class GraphTable:
    """The graphs in the table's order: their ids, their ``y`` and masks, and the class names."""

    ids: tuple[str, ...]
    attributes: dict[str, Array]
    classes: tuple[str, ...]

    def rows_of(self, graph_ids: tuple[str, ...]) -> Array:
        """The row of each graph that the nodes name."""
        row_of = {name: row for row, name in enumerate(self.ids)}
        if unlisted := [name for name in graph_ids if name not in row_of]:
            raise InputError(
                f"The graph {unlisted[0]!r} has nodes, but is not in the table of graphs (graphs "
                f"like it: {len(unlisted):,}). List it there, with an empty label if it has none. "
                "To predict for new graphs, set graphs to null."
            )
        return np.array([row_of[name] for name in graph_ids], np.int64)


def read_graphs(
    reader: Reader, options: LabelOptions, columns: NodeOptions, labelled: bool
) -> GraphTable:
    """Read ``options.graphs``, to which ``graph_id``, ``split`` and ``label`` then apply."""
    table = reader.open(options.graphs, "label", "the graphs")
    if columns.graph_id is not None:
        table.assign("graph_id", table.search(columns.graph_id))
    if (split := columns.split) is not None:
        index = table.search(split) if reader.trained else table.require("split", split)
        table.assign("split", index)
    for choice in as_list(columns.label):
        table.assign("label", table.require("label", choice) if labelled else table.search(choice))
    assign_by_name(table, "graph_id")
    if not table.has("graph_id"):
        table.assign("graph_id", column_named_for(table, "id"))
    assign_by_name(table, "split", "label")
    if not table.has("graph_id"):
        raise InputError(
            f"It is not clear which column of {table.name} names the graphs. Set graph_id."
        )
    if not table.has("label") and len(table.free) == 1:
        table.assign("label", table.free[0])
    reader.note_roles(table, rest_unused=True)

    ids, codes = reader.distinct(table, "graph_id")
    repeated = np.ones(len(codes), bool)
    repeated[np.unique(codes, return_index=True)[1]] = False
    reader.cells(table, "graph_id").refuse(
        repeated, "as in an earlier row. Give each graph one row."
    )
    attributes = {}
    classes: tuple[str, ...] = ()
    if labelled and table.has("label"):
        graph_labels = labels.from_columns(reader, table, options.classes)
        attributes["y"], classes = graph_labels.y, graph_labels.classes
        reader.decide("labels", f"  labels: {graph_labels}", graph_labels.stated)
    if (stages := reader.stages(table)) is not None:
        attributes |= stage_masks(stages)
    return GraphTable(tuple(ids.to_pylist()), attributes, classes)
