"""Whether a trained model may go on with, or be scored on, what it is given now."""

from typing import Any

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Stage
from lightning_gnn.graph.cache import digest
from lightning_gnn.graph.schema import text_arrays
from lightning_gnn.training.checkpoint import sketch
from lightning_gnn.training.datamodule import GraphDataModule


def origin_of(data: GraphDataModule, earlier: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint remembers of its training data, and of what its encoder saw before."""
    stage, seen = data.split.stages["train"], earlier.get("graphs", [])
    return {
        "graphs": sketch.sketch(data.source, stage.items, seen) if stage.of_graphs else seen,
        "data": data.config(),
        "fingerprints": data.fingerprints(),
        "training": {
            "seed": data.seed,
            "sampler": data.sampler.config(),
            "sampling": data.sampling,
            "devices": data.trainer.world_size if data.trainer else 1,
        },
        "split_by_id": _split_by_id(data),
        "sampled_evaluation": data.sampler.defines_model,
        "saw_labels": _has_labels(data) or earlier.get("saw_labels", bool(earlier)),
    }


def _has_labels(data: GraphDataModule) -> bool:
    return data.task.uses_labels or data.split.labelled is not None


def check_same_data(origin: dict[str, Any], found: dict[str, str]) -> None:
    """Refuse data whose fingerprints differ from those at training."""
    for name, then in origin.get("fingerprints", {}).items():
        if found.get(name, then) != then:
            raise InputError(
                f"The {name} has changed since the checkpoint was trained (fingerprint {then}, now "
                f"{found[name]}). Restore the data. To evaluate on other data, name it with "
                "--data.dataset; to train on it, start a new run."
            )


def warn_of_other_data(encoder: Encoder, data: GraphDataModule, scored: bool) -> None:
    """Other data is welcome, but not the same graph with another split or direction."""
    if not (origin := encoder.origin):
        return
    if (then := origin["data"].get("transforms")) != (now := data.config()["transforms"]):
        warn(
            f"The model was trained with the transforms {then}, and now gets {now}. Set them alike."
        )
    sampled = origin.get("sampled_evaluation", False)
    if sampled or data.sampler.defines_model:
        then, now = origin["training"]["sampler"], data.sampler.config()
        if _without_batch_size(then) != _without_batch_size(now):
            warn(
                f"The model was trained with the sampler {then['class_path']} {then['init_args']}, "
                f"and now gets {now['class_path']} {now['init_args']}. One of them samples in "
                "evaluation too, so this is another model. Give the data the sampler of training."
            )
    if scored and origin["fingerprints"] != data.fingerprints():
        test = (data.split.labelled or data.split).stages["test"]
        if test.of_graphs and origin.get("graphs"):
            _warn_of_known_graphs(origin, data, test)
            scored = False  # which says all that there is to say
    if origin["fingerprints"]["graph"] != data.source.fingerprint:
        if scored and data.source.names.ids is not None and "split_seed" in data.split.protocol:
            _warn_of_a_new_split(origin, data)
        if encoder.transductive and not (
            data.source.names.ids is not None and data.input_spec.embedded_ids
        ):
            warn(
                "The model learned a vector for each node index of another graph. Its results "
                "mean something only if each index here is the same node as there."
            )
        if (then := origin["data"]["add_reverse_edges"]) != data.add_reverse_edges:
            warn(
                f"The model was trained with add_reverse_edges={then}, but this data has "
                f"{not then}. Set it alike, unless the edges here already go the same ways."
            )
    elif scored and origin["fingerprints"] != data.fingerprints():
        links = data.split.stages["test"].items.dim() > 1
        if links or (origin.get("saw_labels", True) and _has_labels(data)):
            warn(
                "The encoder was trained on this graph with another split, so it may have seen the "
                f"{'edges' if links else 'labels'} that it is now scored on. Use the split of its "
                "training, or a new encoder."
            )


def _warn_of_known_graphs(origin: dict[str, Any], data: GraphDataModule, test: Stage) -> None:
    """A few may be chance: data sets repeat graphs, and small ones are often equal."""
    known, checked = sketch.overlap(data.source, test.items, origin["graphs"])
    if _has_labels(data) and known > max(1, checked / 20):
        warn(
            f"The encoder was trained on {known:,} of {checked:,} test graphs that were checked, "
            "or on equal ones, so scores may be too high. Use its own split, or other graphs."
        )


def _warn_of_a_new_split(origin: dict[str, Any], data: GraphDataModule) -> None:
    if origin.get("split_by_id") != _split_by_id(data):
        warn(
            "The split is drawn anew for this data, so what the model was trained on may be "
            "scored. Unless all of it is new, give the data a split of its own."
        )


def _split_by_id(data: GraphDataModule) -> str | None:
    """A hash of the ids that are trained on, whatever the order of the user's rows."""
    stage = (data.split.labelled or data.split).stages["train"]
    if stage.graph.names.ids is None or stage.of_graphs:
        return None
    pairs = stage.items.dim() > 1  # which are in the order of their ids already
    nodes = stage.items.flatten() if pairs else stage.graph.in_order_of_ids(stage.items)
    ids = stage.graph.identify(nodes)["id"]
    return digest(dict(zip(("ends", "text"), text_arrays(ids), strict=True)))


def warn_of_other_batches(origin: dict[str, Any], data: GraphDataModule) -> None:
    """A run may go on with other batches, but is then not the run that was stopped."""
    then, now = origin.get("training", {}), origin_of(data, {})["training"]
    if then.get("devices", now["devices"]) != now["devices"]:
        warn(
            f"The run had {then['devices']} device(s) and goes on with {now['devices']}, so its "
            "batches differ from here on, and an epoch that was cut may miss or repeat items."
        )


def _without_batch_size(sampler: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return sampler["class_path"], sampler["init_args"] | {"batch_size": None}


def check_options(then: dict[str, Any], now: dict[str, Any], resuming: bool) -> None:
    """Refuse model options that cannot take effect, and point out those that change the model."""
    for name in ("encoder", "task"):
        if then[name]["class_path"] != now[name]["class_path"]:
            raise InputError(
                f"The checkpoint's {name} is {then[name]['class_path']}, not "
                f"{now[name]['class_path']}. Use that {name}, or start a new run."
            )
    for name in (
        then.keys() - {"encoder", "diagnostics"} - (set() if resuming else {"task", "monitor"})
    ):
        if then[name] != now[name]:
            raise InputError(
                f"The model's {name} differs from the checkpoint's, {then[name]!r}, and cannot "
                "be changed afterwards. Use that, or start a new run."
            )
    old, new = then["encoder"]["init_args"], now["encoder"]["init_args"]
    if changed := [f"{k}={new.get(k)!r} (was {old[k]!r})" for k in old if old[k] != new.get(k)]:
        warn(f"The encoder runs with other options than it was trained with: {', '.join(changed)}.")
