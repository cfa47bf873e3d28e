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
    """The circumstances of a run on which the advice depends.

    Attributes:
        on_cpu: Whether the model trains on the CPU.
        whole_graph: Whether training is full-batch.
        by_hops: Whether mini-batches are sampled hop by hop.
        workers: The number of threads that sample, or None if the sampler allows none.
        spare_cores: Whether the machine has a core for another such thread.
        integrates: Whether the encoder solves a differential equation.
    """

    on_cpu: bool
    whole_graph: bool
    by_hops: bool
    workers: int | None
    spare_cores: bool
    integrates: bool


def bottleneck(seconds: dict[str, float], setting: Setting) -> str:
    """Names the slowest of ``PARTS``, given the seconds that each took, and gives advice."""
    part = max(PARTS, key=lambda name: seconds.get(name, 0))
    share = seconds[part] / sum(seconds.get(name, 0) for name in PARTS)
    return f"Bottleneck: {PARTS[part]}, {share:.0%} of the training time. {_advice(part, setting)}"


def _advice(part: str, setting: Setting) -> str:
    smaller = "smaller --data.sampler.fanouts" if setting.by_hops else "smaller batches"
    if part == "sampling":
        if setting.whole_graph:
            return "It goes to the task's draws, such as negatives: ask for fewer."
        if setting.workers is None:
            return "This sampler cannot work beside the step. Use --data.sampler.backend native."
        if setting.spare_cores:
            return f"Sample on more threads, with --data.num_workers {2 * setting.workers or 1}."
        return f"No core is free for more --data.num_workers, so use {smaller}."
    if part == "fetch":
        return f"Use {smaller}, keep a store on a local disk, or convert it with --dtype float16."
    if part == "transfer":
        return f"Let a thread copy ahead with --data.num_workers 1 or more, or use {smaller}."
    if part == "compute":
        options = ["a lower --model.encoder.time"] if setting.integrates else []
        if setting.by_hops:
            options.append(smaller)
        options.append("a lower --model.encoder.hidden")
        if setting.on_cpu:
            return f"Try {', '.join(options)}, or a GPU (--trainer.accelerator gpu)."
        return f"Try {', '.join(options)}, or --trainer.precision bf16-mixed."
    if part == "validation":
        return "Validate less often, with --trainer.check_val_every_n_epoch 5."
    if part == "checkpoints":
        return "Put --out on a faster disk."
    if part == "other" and not setting.whole_graph:
        return "Steps are short: raise --data.sampler.batch_size, or use fewer callbacks."
    return "The run is too short for a setting to help."
