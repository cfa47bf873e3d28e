"""What GRAND's options must satisfy, and those with which ``auto`` tries BLEND and GRAND++."""

from typing import Any

from lightning_gnn.encoders.grand.attention import SCORES
from lightning_gnn.errors import (
    MAX_DRAWS,
    MAX_WIDTH,
    InputError,
    check_choice,
    check_count,
    check_range,
)

_SHARED = {"heads": 2, "input_dropout": 0.5, "last": True}
VARIANTS_FOR_AUTO: dict[str, list[dict[str, Any]]] = {
    "nodes": [_SHARED | {"positions": 16, "augment": 16, "transforms": ["random_walk"]}],
    "nodes with few labels": [
        _SHARED
        | {"terms": ["labelled_source"], "task": {"mark_labelled": True}, "weight_decay": 0.02}
    ],
}


def check_options(options: Any) -> None:
    """Raise ``InputError`` for a value, or a combination, that cannot work."""
    check_choice("variant", options.variant, ("l", "nl"))
    check_choice("norm", options.norm, ("layer", "batch", None))
    check_choice("score", options.score, SCORES)
    check_choice("normalizer", options.normalizer, ("softmax", "squareplus"))
    check_choice("normalize", options.normalize, ("rows", "columns"))
    check_range("time", options.time)
    check_range("pagerank_teleport", options.pagerank_teleport, 0, 1)
    if options.attention_penalty is not None:
        check_range("attention_penalty", options.attention_penalty, ends="[)")
    for name in ("augment", "positions"):
        check_count(name, getattr(options, name), 0, most=MAX_WIDTH)
    for name in ("hidden", "heads", "attention_dim"):
        check_count(name, getattr(options, name), most=MAX_WIDTH)
    check_count("max_evaluations", options.max_evaluations)
    for name in ("dropout", "input_dropout"):
        check_range(name, getattr(options, name), 0, 1, "[)")
    for name in ("min_attention", "keep_edges"):
        if getattr(options, name) is not None:
            check_range(name, getattr(options, name), 0, 1, "(]")
    if options.pagerank_neighbors is not None:
        check_count("pagerank_neighbors", options.pagerank_neighbors, most=MAX_DRAWS)
    elif options.pagerank_teleport != 0.15:
        raise InputError("pagerank_teleport has no effect alone. Set pagerank_neighbors too.")
    if options.detach_source and not options.source:
        raise InputError("detach_source has no effect alone. Set source=True too.")
    if options.positions and not options.augment:
        raise InputError("The positions need channels of their own. Set augment too.")
    if options.augment and options.uniform_attention and not options.terms:
        raise InputError("augment only steers attention, which is uniform. Leave one of them out.")
    if options.attention_dim % options.heads:
        raise InputError(
            f"heads={options.heads} does not divide attention_dim={options.attention_dim}, the "
            "width over all heads. Use a multiple."
        )
    min_head_dim = {"cosine": 2, "pearson": 3}.get(options.score, 1)
    if options.attention_dim < min_head_dim * options.heads:
        raise InputError(
            f"score={options.score!r} is only 1 or -1 on so narrow a head, and cannot be trained. "
            f"Use an attention_dim of at least {min_head_dim * options.heads}."
        )
