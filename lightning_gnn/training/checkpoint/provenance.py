"""What a model was trained on, and whether it may be resumed or scored on what it is given now."""

from typing import Any

from lightning_gnn.component import agrees
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.cache import digest
from lightning_gnn.graph.schema import text_arrays
from lightning_gnn.graph.virtual import VirtualTensor
from lightning_gnn.training.checkpoint import sketch
from lightning_gnn.training.preparation.prepared import PreparedData

Origin = dict[str, Any]
"""Plain data about an encoder's training, which checkpoints store as ``origin``."""


def origin_of(prepared: PreparedData, seed: int, devices: int, earlier: Origin) -> Origin:
    """The origin of an encoder that is trained on this data, after its ``earlier`` training."""
    stage = prepared.split.stages["train"]
    seen_graphs = earlier.get("graphs", [])
    if stage.kind == "graph":
        seen_graphs = sketch.sketch(prepared.source, stage.items, seen_graphs)
    types = stage.graph.node_attrs.get("node_type") if stage.kind == "node" else None
    return {
        "item_types": [] if types is None else types[stage.items].unique().tolist(),
        "graphs": seen_graphs,
        "data": prepared._options.config() | {"transforms": prepared._transforms.config()},
        "fingerprints": prepared.fingerprints(),
        "training": {
            "seed": seed,
            "sampler": prepared.sampler.config(),
            "sampling": prepared.sampling,
            "devices": devices,
        },
        "split_by_id": _hash_of_training_ids(prepared),
        "sampled_evaluation": prepared.sampler.defines_model,
        "saw_labels": _has_labels(prepared) or earlier.get("saw_labels", bool(earlier)),
    }


def check_resumable(
    stored: dict[str, Any], model_config: dict[str, Any], fingerprints: dict[str, str], devices: int
) -> None:
    """Refuse to resume a checkpoint on other data or with other options."""
    check_same_data(stored["origin"], fingerprints)
    check_options(stored["model"], model_config, resuming=True)
    trained_devices = stored["origin"].get("training", {}).get("devices", devices)
    if trained_devices != devices:
        warn(
            f"The run had {trained_devices} device(s) and goes on with {devices}, so its "
            "batches differ from here on, and an epoch that was cut may miss or repeat items."
        )


def check_same_data(origin: Origin, fingerprints: dict[str, str]) -> None:
    """Refuse data whose fingerprints differ from those at training."""
    for name, trained in origin.get("fingerprints", {}).items():
        if fingerprints.get(name, trained) != trained:
            raise InputError(
                f"The {name} has changed since the checkpoint was trained (fingerprint {trained}, "
                f"now {fingerprints[name]}). Restore the data. To evaluate on other data, name it "
                "with --data.dataset; to train on it, start a new run."
            )


def check_options(stored: dict[str, Any], current: dict[str, Any], resuming: bool) -> None:
    """Refuse model options that cannot take effect, and point out those that change the model."""
    for name in ("encoder", "task"):
        if stored[name]["class_path"] != current[name]["class_path"]:
            raise InputError(
                f"The checkpoint's {name} is {stored[name]['class_path']}, not "
                f"{current[name]['class_path']}. Use that {name}, or start a new run."
            )
    may_change = {"encoder", "diagnostics", "baselines"} | (
        set() if resuming else {"task", "monitor", "monitor_mode"}
    )
    for name in stored.keys() - may_change:
        if not agrees(stored[name], current[name]):
            raise InputError(
                f"The model's {name} differs from the checkpoint's, {stored[name]!r}, and cannot "
                "be changed afterwards. Use that, or start a new run."
            )
    options = current["encoder"]["init_args"]
    changes = ", ".join(
        f"{name}={options.get(name)!r} (was {value!r})"
        for name, value in stored["encoder"]["init_args"].items()
        if value != options.get(name) and name not in current["encoder"].get("unstored", ())
    )
    if changes:
        warn(f"The encoder runs with other options than it was trained with: {changes}.")


def warn_of_other_data(encoder: Encoder, prepared: PreparedData, scored: bool) -> None:
    """Other data is welcome, but not the same graph with another split, direction or sampler."""
    origin = encoder.origin
    if not origin:
        return
    _warn_of_other_transforms(origin, prepared)
    _warn_of_another_sampler(origin, prepared)
    same_graph = origin["fingerprints"]["graph"] == prepared.source.fingerprint
    if scored and origin["fingerprints"] != prepared.fingerprints():
        _warn_of_seen_test_items(origin, prepared, same_graph)
    if same_graph:
        return
    matched_by_id = prepared.source.names.ids is not None and prepared.input_spec.embedded_ids
    if encoder.transductive and not matched_by_id:
        warn(
            "The model learned an embedding for each node index of another graph. Its results "
            "mean something only if each index here is the same node as there."
        )
    had_reverse_edges = origin["data"]["add_reverse_edges"]
    if had_reverse_edges != prepared._options.add_reverse_edges:
        warn(
            f"The model was trained with add_reverse_edges={had_reverse_edges}, but this data has "
            f"{not had_reverse_edges}. Set it alike, unless the edges here already go the same "
            "ways."
        )


def _warn_of_other_transforms(origin: Origin, prepared: PreparedData) -> None:
    trained = origin["data"].get("transforms")
    current = prepared._transforms.config()
    if trained != current:
        warn(
            f"The model was trained with the transforms {trained}, and now gets {current}. "
            "Set them alike."
        )


def _warn_of_another_sampler(origin: Origin, prepared: PreparedData) -> None:
    def without_batch_size(sampler: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        options = sampler["init_args"] | {"batch_size": None}
        # An option that was added later is off in an earlier model.
        return sampler["class_path"], {name: value for name, value in options.items() if value}

    if not (origin.get("sampled_evaluation") or prepared.sampler.defines_model):
        return
    trained = origin["training"]["sampler"]
    current = prepared.sampler.config()
    if without_batch_size(trained) != without_batch_size(current):
        warn(
            f"The model was trained with the sampler {trained['class_path']} "
            f"{trained['init_args']}, and now gets {current['class_path']} {current['init_args']}. "
            "One of them samples in evaluation too, so this is another model. Give the data the "
            "sampler of training."
        )


def _warn_of_seen_test_items(origin: Origin, prepared: PreparedData, same_graph: bool) -> None:
    """For data whose graph or split is not that of training."""
    split = prepared.split
    test = (split.labelled or split).stages["test"]
    if test.kind == "graph" and origin.get("graphs"):
        seen, checked = sketch.overlap(prepared.source, test.items, origin["graphs"])
        # A few may be chance: data sets repeat graphs, and small ones are often equal.
        if _has_labels(prepared) and seen > max(1, checked / 20):
            warn(
                f"The encoder was trained on {seen:,} of {checked:,} test graphs that were "
                "checked, or on equal ones, so scores may be too high. Use its own split, or other "
                "graphs."
            )
    elif same_graph:
        links = split.stages["test"].kind == "link"
        if links or (origin.get("saw_labels", True) and _has_labels(prepared)):
            warn(
                "The encoder was trained on this graph with another split, so it may have seen the "
                f"{'edges' if links else 'labels'} that it is now scored on. Use the split of its "
                "training, or a new encoder."
            )
    elif (
        prepared.source.names.ids is not None
        and "split_seed" in split.protocol
        and origin.get("split_by_id") != _hash_of_training_ids(prepared)
    ):
        warn(
            "The split is drawn anew for this data, so what the model was trained on may be "
            "scored. Unless all of it is new, give the data a split of its own."
        )


def _has_labels(prepared: PreparedData) -> bool:
    return prepared.task.uses_labels or prepared.split.labelled is not None


def _hash_of_training_ids(prepared: PreparedData) -> str | None:
    """It does not depend on the order of the user's rows."""
    stage = (prepared.split.labelled or prepared.split).stages["train"]
    if stage.graph.names.ids is None or stage.kind == "graph":
        return None
    if isinstance(stage.items, VirtualTensor):  # such a split goes by the order of the nodes
        return prepared.fingerprints()["graph"]
    if stage.kind == "link":
        nodes = stage.items.flatten()  # links are in the order of their ids already
    else:
        nodes = stage.graph.in_order_of_ids(stage.items)
    ends, text = text_arrays(stage.graph.identify(nodes)["id"])
    return digest({"ends": ends, "text": text})
