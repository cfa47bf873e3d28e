"""A data set's own split."""

from itertools import combinations

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.tasks.splits import STAGES


def read_masks(
    attributes: dict[str, Tensor], index: int, unit: str, numbers: Tensor
) -> dict[str, Tensor]:
    """The boolean masks among the attributes of nodes or graphs, by stage, if disjoint."""
    given = {s: attributes[f"{s}_mask"] for s in STAGES if f"{s}_mask" in attributes}
    if "train" not in given:
        raise InputError(
            "The data has no train_mask. Give it one, or use split='stratified' or 'random'."
        )
    columns = {stage: mask.reshape(len(mask), -1) for stage, mask in given.items()}
    several = {mask.shape[1] for mask in columns.values()} - {1}
    if len(several) > 1:
        raise InputError(f"The masks hold {sorted(several)} splits. Give each the same number.")
    if index >= (count := max(several, default=1)):
        raise InputError(
            f"split_index={index}, but the data has {count} split(s). Use 0 to {count - 1}."
        )
    masks = {}
    for stage, mask in columns.items():
        mask = mask[:, index if mask.shape[1] > 1 else 0]
        if mask.dtype is not torch.bool and ((mask != 0) & (mask != 1)).any():
            raise InputError(f"{stage}_mask has values other than 0 and 1. Give a boolean mask.")
        masks[stage] = mask.bool()
    for first, second in combinations(masks, 2):
        shared = numbers[masks[first] & masks[second]]
        if len(shared):
            raise InputError(
                f"{first}_mask and {second}_mask overlap in {len(shared):,} {unit}(s), first in "
                f"{unit} {int(shared[0])}, so scores would be too high. Make the masks disjoint, "
                "or use split='stratified'.",
                check="disjoint_splits",
            )
    return masks
