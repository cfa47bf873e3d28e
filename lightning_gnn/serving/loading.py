"""Give a model the data that it was trained on, or other data with the same options."""

import copy
from typing import Any

from lightning_gnn.component import agrees, check_stored
from lightning_gnn.errors import InputError, warn
from lightning_gnn.samplers import Sampler
from lightning_gnn.training import GraphDataModule, GraphModule, PreparedData
from lightning_gnn.training.checkpoint import provenance
from lightning_gnn.training.preparation.transforms import Transforms


def prepared_for(model: GraphModule, data: Any) -> PreparedData:
    """The data as the model takes it. Options that ``data`` leaves out are those of training."""
    origin = model.encoder.origin
    stored = origin.get("data", {})
    if data is None:
        data = stored.get("dataset")
        if data is None or "unstored" in data:
            raise InputError(
                "The model was trained on a Python object, which a checkpoint does not hold. "
                "Pass it again as data."
            )
        check_stored(data)
    data = data if isinstance(data, GraphDataModule) else GraphDataModule(data)
    data = data._variant(model.task, [])
    data._source = copy.copy(data._source)
    data.add_reverse_edges = data.add_reverse_edges or bool(stored.get("add_reverse_edges"))
    data._rules = data._rules or stored.get("rules")
    if not data._transforms.all and stored.get("transforms"):
        check_stored(stored["transforms"])
        data._transforms = Transforms(stored["transforms"])
    if data._sampler is None and origin.get("sampled_evaluation"):
        check_stored(origin["training"]["sampler"])
        data._sampler = Sampler.create(origin["training"]["sampler"])

    dataset = data.config()["dataset"]
    if dataset and "unstored" not in dataset and agrees(stored.get("dataset"), dataset):
        fingerprint = data._source.load(data._options(), model.spec).fingerprint
        if fingerprint != origin["fingerprints"]["graph"]:
            warn("The data has changed since the model was trained on it.")
    prepared = data.prepare_for(model.task, model.spec, labelled=False)
    model.encoder.check(prepared.input_spec)
    prepared = prepared.for_encoder(model.encoder, training=False)
    provenance.warn_of_other_data(model.encoder, prepared, scored=False)
    return prepared
