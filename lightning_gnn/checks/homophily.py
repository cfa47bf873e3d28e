"""How much neighbours tell of a node's label. No test label is read."""

import numpy as np
import torch

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.labels import FEWEST, MOST, as_columns, labelled
from lightning_gnn.checks.trial import Trial, spread

# Below this, neighbours say too little of a label for smoothing to help.
LOW = 0.15


def homophily(trial: Trial) -> Finding:
    train, val = labelled(trial)
    if train.of_graphs or train.items.dim() > 1:
        raise NotApplicable("The labels are not on nodes.")
    graph, order = val.graph, val.graph.n_id.argsort()
    places = torch.searchsorted(graph.n_id[order], train.graph.n_id[train.items])
    nodes = torch.cat([order[places.clamp(max=len(order) - 1)], val.items])
    labels = torch.cat([train.targets["y"], val.targets["y"]])
    place = torch.full((graph.num_nodes,), -1).index_put_((nodes,), torch.arange(len(nodes)))
    chosen = spread(len(nodes), 4 * MOST)
    rows = graph.csr.take(nodes[chosen])[0]
    ends = torch.stack([place[rows.col], chosen[rows.row]])
    ends = ends[:, (ends[0] >= 0) & (ends[0] != ends[1])]
    if (count := ends.shape[1]) < 3 * FEWEST:
        raise NotApplicable(
            f"Only {count} edges join two nodes with training or validation labels."
        )
    (y,), _ = as_columns(trial, labels[ends[:, spread(count, 10 * MOST)].flatten()])
    y = np.nan_to_num(y - np.nanmean(np.where(np.isnan(y).all(0), 0, y), 0))
    source, target = np.split(y, 2)
    found = float(2 * (source * target).sum() / max((y**2).sum(), 1e-30))
    said = (
        f"Over {count:,} edges, neighbours' labels correlate by {found:.2f} (adjusted homophily: "
        "0 is chance)."
    )
    if found >= LOW:
        return Finding("pass", said)
    if trial.encoder.hops == 0 or getattr(trial.encoder, "ego", False):
        return Finding("pass", f"{said} That is low, but the encoder keeps a node apart from them.")
    remedy = "Smoothing may hurt. Compare with mlp, and try sage or gat with ego and residual."
    return Finding("warn", said, remedy)
