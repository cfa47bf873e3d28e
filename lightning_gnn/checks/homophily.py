"""Measures how much a node's neighbours tell of its label. No test label is read."""

import numpy as np
import torch

from lightning_gnn.checks.columns import MAX_ITEMS, MIN_ITEMS, centered, label_columns
from lightning_gnn.checks.compare import positions_in
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.labels import labelled_stages
from lightning_gnn.checks.trial import Trial, spread

# Below this, neighbours say too little of a label for smoothing to help.
LOW_HOMOPHILY = 0.15


def homophily(trial: Trial) -> Finding:
    """Correlates the labels at the two ends of the edges between training and validation nodes."""
    train, val = labelled_stages(trial.split)
    if train.kind != "node":
        raise NotApplicable("The labels are not on nodes.")
    if train.graph.label_rows:
        raise NotApplicable("A node has many labels, at different times.")
    graph = val.graph  # In an inductive split, the training graph lacks the validation nodes.
    nodes = torch.cat([positions_in(graph.n_id, train.graph.n_id[train.items]), val.items])
    labels = torch.cat([train.targets["y"], val.targets["y"]])
    label_row = torch.full((graph.num_nodes,), -1).index_put_((nodes,), torch.arange(len(nodes)))
    sample = spread(len(nodes), 4 * MAX_ITEMS)
    incoming = graph.csr.take(nodes[sample])[0]
    ends = torch.stack([label_row[incoming.col], sample[incoming.row]])
    ends = ends[:, (ends[0] >= 0) & (ends[0] != ends[1])]
    count = ends.shape[1]
    if count < 3 * MIN_ITEMS:
        raise NotApplicable(
            f"Only {count} edges join two nodes with training or validation labels."
        )

    ends = ends[:, spread(count, 10 * MAX_ITEMS)]
    (y,), _ = label_columns(trial.split.targets, [labels[ends.flatten()]])
    y = centered(y)
    source, target = np.split(y, 2)
    correlation = 2 * (source * target).sum() / max((y**2).sum(), 1e-30)
    evidence = (
        f"Over {count:,} edges, neighbours' labels correlate by {correlation:.2f} (adjusted "
        "homophily: 0 is chance)."
    )
    if correlation >= LOW_HOMOPHILY:
        return Finding("pass", evidence)
    if trial.encoder.hops == 0 or getattr(trial.encoder, "ego", False):
        evidence += " That is low, but the encoder keeps a node apart from them."
        return Finding("pass", evidence)
    remedy = "Smoothing may hurt. Compare with mlp, and try sage or gat with ego and residual."
    return Finding("warn", evidence, remedy)
