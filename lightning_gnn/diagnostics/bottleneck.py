"""Which part of a run took longest, and the setting that would shorten it."""

from dataclasses import dataclass

PARTS = {
    "sampling": "sampling",
    "fetch": "fetching features",
    "transfer": "copying to the device",
    "compute": "the model's forward and backward passes",
    "validation": "validation",
    "checkpoints": "writing checkpoints",
    "diagnostics": "diagnostics",
    "warm_up": "the first step, which loads or compiles kernels",
    "other": "the Trainer's own work between steps",
}


@dataclass(frozen=True)
class Setting:
    """What the advice depends on.

    Attributes:
        whole_graph: Whether each step takes all of the graph.
        by_hops: Whether batches are drawn hop by hop.
        workers: The threads that sample, or None if the sampler allows none.
        spare_cores: Whether the machine has a core for another.
        integrates: Whether the encoder solves an equation.
    """

    on_cpu: bool
    whole_graph: bool
    by_hops: bool
    workers: int | None
    spare_cores: bool
    integrates: bool


def bottleneck(seconds: dict[str, float], setting: Setting) -> str:
    """Two sentences, from the seconds that training waited for each of ``PARTS``."""
    part = max(PARTS, key=lambda name: seconds.get(name, 0))
    share = seconds[part] / sum(seconds.get(name, 0) for name in PARTS)
    return f"Bottleneck: {PARTS[part]}, {share:.0%} of the training time. {_advice(part, setting)}"


def _advice(part: str, own: Setting) -> str:
    smaller = "smaller --data.sampler.fanouts" if own.by_hops else "smaller batches"
    if part == "sampling":
        if own.whole_graph:
            return "It goes to the task's draws, such as negatives: ask for fewer."
        if own.workers is None:
            return "This sampler cannot work beside the step. Use --data.sampler.backend native."
        if own.spare_cores:
            return f"Sample on more threads, with --data.num_workers {max(1, 2 * own.workers)}."
        return f"No core is free for more --data.num_workers, so use {smaller}."
    if part == "fetch":
        return f"Use {smaller}, keep a store on a local disk, or convert it with --dtype float16."
    if part == "transfer":
        return f"Let a thread copy ahead with --data.num_workers 1 or more, or use {smaller}."
    if part == "compute":
        ways = ["a lower --model.encoder.time"] * own.integrates + [smaller] * own.by_hops
        ways.append("a lower --model.encoder.hidden")
        device = (
            "a GPU (--trainer.accelerator gpu)" if own.on_cpu else "--trainer.precision bf16-mixed"
        )
        return f"Try {', '.join(ways)}, or {device}."
    if part == "validation":
        return "Validate less often, with --trainer.check_val_every_n_epoch 5."
    if part == "checkpoints":
        return "Put --out on a faster disk."
    if part == "other" and not own.whole_graph:
        return "Steps are short: raise --data.sampler.batch_size, or use fewer callbacks."
    return "The run is too short for a setting to help."
