"""What those callbacks of Lightning need that copy, average, freeze or prune the weights."""

from typing import Any

import lightning as L
from lightning.pytorch import callbacks
from torch.nn.utils.prune import BasePruningMethod

from lightning_gnn.errors import InputError

AVERAGING = callbacks.StochasticWeightAveraging, callbacks.WeightAveraging
NEED_A_LOGGER = callbacks.LearningRateMonitor, callbacks.DeviceStatsMonitor
# These read the weights in their ``setup``, which Lightning calls before the module's.
_NEED_WEIGHTS = *AVERAGING, callbacks.BaseFinetuning, callbacks.ModelPruning
# After a fit, these would swap the weights or search again when the best epoch is scored.
_ONLY_FOR_FIT = *_NEED_WEIGHTS, callbacks.BatchSizeFinder, callbacks.LearningRateFinder


def of_type(trainer: L.Trainer | None, *types: Any) -> list[Any]:
    """The Trainer's callbacks of these classes."""
    return [
        callback for callback in getattr(trainer, "callbacks", ()) if isinstance(callback, types)
    ]


def need_weights(trainer: L.Trainer) -> bool:
    """Whether one of Lightning's callbacks will read the weights when it is set up."""
    return bool(of_type(trainer, *_NEED_WEIGHTS))


def refuse_if_weights_come_late(trainer: L.Trainer) -> None:
    """For a model that is built only after the callbacks have seen it."""
    for callback in of_type(trainer, *_NEED_WEIGHTS):
        raise InputError(
            f"{type(callback).__name__} met the model before it had weights. Let your data "
            "module's setup call super().setup(stage), or call model.build(data.spec) first."
        )


def remove_those_for_fit(trainer: L.Trainer) -> None:
    """Leave the Trainer the callbacks that do not change what is scored."""
    kept = [c for c in trainer.callbacks if not isinstance(c, _ONLY_FOR_FIT)]  # type: ignore[attr-defined]
    trainer.callbacks = kept  # type: ignore[attr-defined]


def apply_pruning_masks(module: L.LightningModule) -> None:
    """Torch masks a layer's weights when the layer is called, and fused layers only read them."""
    if of_type(module._trainer, callbacks.ModelPruning):
        for layer in module.modules():
            for hook in layer._forward_pre_hooks.values():
                if isinstance(hook, BasePruningMethod):
                    hook(layer, ())


def has_finished_swa(trainer: L.Trainer) -> bool | None:
    """Whether the model has the averaged weights after a fit; None without that callback."""
    for callback in of_type(trainer, callbacks.StochasticWeightAveraging):
        return trainer.current_epoch > callback.swa_end
    return None
