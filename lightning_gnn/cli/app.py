"""The LightningCLI, which turns flags and YAML into a model, data and a trainer's arguments."""

import inspect
import json
import os
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import lightning as L
from jsonargparse import Namespace
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lightning_gnn._support import objects
from lightning_gnn._support.files import writing
from lightning_gnn.cli import checkpoint_settings, commands, earlier_defaults, in_use, user_classes
from lightning_gnn.cli.invocation import Invocation
from lightning_gnn.cli.names import short_names
from lightning_gnn.cli.parser import Parser, UnnamedEncoder, instantiated
from lightning_gnn.cli.usage import COMMANDS
from lightning_gnn.datasets import DigitsDataset
from lightning_gnn.encoders import GRAND
from lightning_gnn.errors import InputError
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import GraphDataModule, subclasses
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.runs import console
from lightning_gnn.training.runs.fitting import TRAINER_DEFAULTS, as_list
from lightning_gnn.training.runs.folder import CONFIG_FORMAT

_TRAINING = ("fit", "auto")
_DEFAULT_PLUGINS = {"model.encoder": GRAND, "model.task": NodeTask, "data.dataset": DigitsDataset}


def launch(command: str, arguments: list[str], start: float) -> None:
    """Run a subcommand, which began at the ``time.monotonic()`` of ``start``."""
    with as_a_command():
        run = in_use.COMMANDS.get(command) or getattr(commands, command)
        run(replace(GraphCLI(command, arguments).invocation(), start=start))


@contextmanager
def as_a_command() -> Iterator[None]:
    """Show warnings without source lines, and Lightning's refusals as errors in the input."""
    with console.tidy_libraries(), writing(None):
        warnings.filterwarnings("ignore", message="LightningCLI's args parameter")
        warnings.filterwarnings("ignore", message=r"(?s).*(kept init_args|JsonargparseDeprec)")
        warnings.showwarning = console.show_warning
        try:
            yield
        except InputError:
            raise
        except (MisconfigurationException, ValueError, RuntimeError) as error:
            # What Lightning itself raises is about one of its options. All else is a bug.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            in_lightning = Path(frame.filename).is_relative_to(L.__path__[0])
            if not (in_lightning and "raise" in (frame.line or "")):
                raise
            raise InputError(f"{error} (See the --trainer options.)") from error


class GraphCLI(LightningCLI):
    """One subcommand's parser. The commands make the Trainer, to which a run adds callbacks."""

    def __init__(self, command: str, arguments: list[str]) -> None:
        self.command = command
        user_classes.import_named(arguments)
        self._ckpt_path = checkpoint_settings.typed_value(arguments, "--ckpt_path")
        self.checkpoint = None if self._ckpt_path is None else checkpoints.read(self._ckpt_path)
        subclass = self.checkpoint[checkpoints.KEY].get("subclass", {}) if self.checkpoint else {}
        model_class, self.arguments = user_classes.model_class(
            arguments, subclass.get("class_path"), resuming=command == "fit"
        )
        with short_names():
            super().__init__(
                model_class,
                GraphDataModule,
                save_config_callback=None,
                seed_everything_default=0,
                parser_class=Parser,
                parser_kwargs={
                    "prog": f"lightning-gnn {command}",
                    "description": COMMANDS[command],
                    "allow_abbrev": False,
                },
                args=self.arguments,
                run=False,
                auto_configure_optimizers=False,  # it would collect weights before they exist
            )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        checkpoint_help = _CHECKPOINT_HELP.get(self.command, _CHECKPOINT_HELP["test"])
        add("--ckpt_path", type=str | None, help=checkpoint_help)
        if self.command == "predict":
            add("--output", default="predictions.csv", help="A .csv or .parquet file.")
            add("--logits", type=bool, default=False, help="Also write a classifier's logits.")
            add("--embeddings", type=bool, default=False, help="Also write the embeddings.")
            add(
                "--pairs",
                type=str | None,
                help="For links: a table of pairs to score, with the columns source and target.",
            )
            add(
                "--top_k",
                type=int | None,
                help="For links: write this many new links for each source. By default 10.",
            )
            add(
                "--time",
                type=str | None,
                help="For labels in time: the cut-off. By default just after the data's last time.",
            )
        elif self.command in in_use.COMMANDS:
            in_use.add_arguments(self.command, add)
        elif self.command == "check":
            add("--out", type=str | None, help="A folder for check.json.")
            add("--batches", type=int, default=4, help="The number of training steps.")
            add(
                "--memory",
                type=float | None,
                help="The GB of the training device. By default that of --trainer.accelerator.",
            )
        else:
            default = " By default a new one under runs/." if self.command in _TRAINING else ""
            add("--out", type=str | None, help=f"A new or empty folder.{default}")
        if self.command in ("fit", "validate", "test", "predict"):
            add("--compile", type=bool, default=False, help="Run the encoder under torch.compile.")
        if self.command == "auto":
            add("--time_limit", type=float, default=300, help="In seconds, for the whole command.")
        add(
            "--patience",
            type=int | None,
            help="For fit: stop early, after this many validations without improvement. "
            "A run without a limit such as --trainer.max_epochs chooses its own.",
        )
        add("--format", type=int, default=CONFIG_FORMAT, help="The version of a config file.")
        add("--import", type=str | None, help="Modules with classes that a checkpoint names.")
        add("--model.class_path", type=str | None, help="A subclass of GraphModule.")
        parser.add_class_arguments(self.model_class, "model", fail_untyped=False)
        parser.add_class_arguments(GraphDataModule, "data", skip={"task"})
        parser.add_lightning_class_args(L.Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
        # As a parser default, a plugin would pass its own defaults on to one chosen in its place.
        parser.set_defaults(dict.fromkeys(self._default_plugins()))

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        parse = partial(_parse, parser, self.arguments, self._default_plugins())
        # A checkpoint names the plugins whose options flags may change, so it is read first.
        ckpt_path = self._ckpt_path
        if ckpt_path is None:
            pretrained = checkpoint_settings.typed_value(self.arguments, "--model.pretrained")
            if not pretrained:
                self.config = parse()
                pretrained = self.config.get("model.pretrained")
            if pretrained:
                self.config = parse(checkpoint_settings.encoder_as_config(pretrained))
            ckpt_path = self.config["ckpt_path"]
        if ckpt_path is not None:
            self.checkpoint = self.checkpoint or checkpoints.read(ckpt_path)
            resuming = self.command == "fit"
            stored = checkpoint_settings.as_config(
                self.checkpoint, resuming, self.arguments, self.model_class
            )
            self.config = parse(stored)
            if self.config.get("model.pretrained") and self.command != "fit":
                raise InputError(
                    "--model.pretrained is for fit. Here --ckpt_path gives the weights."
                )
        elif self.command not in (*_TRAINING, "check"):
            raise InputError(f"{self.command} needs a model. Add --ckpt_path RUN/best.ckpt.")
        if (self.config["format"] or 0) > CONFIG_FORMAT:
            raise InputError(
                f"The config has format {self.config['format']}, but this lightning-gnn reads up "
                f"to {CONFIG_FORMAT}. Upgrade lightning-gnn."
            )
        if self.checkpoint is None:
            earlier_defaults.restore(self.config)
        self._check_nothing_was_dropped()

    def _default_plugins(self) -> dict[str, Any]:
        """By their paths, so that another package's claim to a name fails only when it is typed."""
        parameters = inspect.signature(self.model_class).parameters  # type: ignore[arg-type]
        accepted = subclasses.accepted(self.model_class, dict.fromkeys(("encoder", "task")))  # type: ignore[arg-type]
        is_open = {
            f"model.{n}" for n in accepted if getattr(parameters.get(n), "default", None) is None
        }
        return {
            key: {"class_path": objects.path_of(cls)}
            for key, cls in _DEFAULT_PLUGINS.items()
            if key in is_open or key.startswith("data.")
        }

    def _check_nothing_was_dropped(self) -> None:
        """Choosing another plugin makes jsonargparse forget the options typed for the first."""
        for flag in (argument.partition("=")[0].rstrip("+") for argument in self.arguments):
            parts = flag.removeprefix("--").replace(".init_args", "").split(".")
            if flag.startswith(("--model.", "--data.")) and len(parts) == 3:
                chosen = self.config[".".join(parts[:2])]
                if isinstance(chosen, Namespace) and parts[2] not in (
                    *vars(chosen),
                    *vars(chosen.get("init_args", Namespace())),
                ):
                    raise InputError(
                        f"{flag} is no option of {chosen['class_path'].rpartition('.')[2]}, "
                        "which a later flag chose. Leave it out."
                    )

    def _parse_ckpt_path(self) -> None:
        """Done in parse_arguments."""

    def _add_instantiators(self) -> None:
        """Checkpoints describe themselves."""

    def _set_seed(self) -> None:
        seed = self.config["seed_everything"]
        seed = int.from_bytes(os.urandom(4)) if isinstance(seed, bool | None) else seed
        if not 0 <= seed < 2**32:
            raise InputError(f"--seed_everything {seed} cannot work. Use 0 to {2**32 - 1}.")
        self.config["seed_everything"] = L.seed_everything(seed, verbose=False)

    def instantiate_classes(self) -> None:
        config = self.config.clone()
        config.pop("model.class_path", None)
        config["model"] = user_classes.with_objects(config.get("model", Namespace()))
        self.config_init = instantiated(self.parser, config)
        self.model, self.datamodule = self.config_init["model"], self.config_init["data"]

    def invocation(self) -> Invocation:
        """The parsed command. Except for a resumed fit, the model has its checkpoint's weights."""
        trainer_arguments = dict(vars(self.config_init["trainer"]))
        trainer_arguments["callbacks"] = as_list(trainer_arguments["callbacks"])
        model, data = self.config_init["model"], self.config_init["data"]
        if self.checkpoint is not None:
            same_data = checkpoint_settings.SameData(self.checkpoint, self.arguments)
            same_data.check_dataset_is_known(data)
            trainer_arguments["callbacks"].append(same_data)
            if self.command != "fit":
                stored = self.checkpoint[checkpoints.KEY]["model"]
                provenance.check_options(stored, model.config(), resuming=False)
                model.task._lacks = tuple(stored["task"].get("unstored", ()))
                model.restore(self.checkpoint)
        if self.config.get("compile"):
            model.compile()
        return Invocation(
            self.config, model, data, trainer_arguments, self._settings(), self.checkpoint
        )

    def _settings(self) -> dict[str, Any]:
        """The settings besides model and data, with the trainer's defaults left out."""
        defaults = inspect.signature(L.Trainer).parameters
        trainer = {
            name: _as_data(value)
            for name, value in vars(self.config["trainer"]).items()
            if name in defaults and value != TRAINER_DEFAULTS.get(name, defaults[name].default)
        }
        seed, patience = self.config["seed_everything"], self.config["patience"]
        return {"seed_everything": seed, "patience": patience, "trainer": trainer}


_CHECKPOINT_HELP = {
    "auto": "Not for auto, which starts new runs.",
    "check": "A trained model to check, with its data.",
    "fit": "A checkpoint to resume from, in its own folder and with its settings.",
    "test": "The checkpoint. It also gives the data, unless --data.* options override that.",
}


def _parse(
    parser: LightningArgumentParser,
    arguments: list[str],
    plugins: dict[str, Any],
    *configs: dict[str, Any],
) -> Namespace:
    """Options of an encoder that is not named are GRAND's. Without any, the rules choose one."""

    def attempt(plugins: dict[str, Any], arguments: list[str]) -> Namespace:
        # Configs go first, so that flags override them and not the reverse.
        flags = [f"--config={json.dumps(config)}" for config in (plugins, *configs)]
        return parser.parse_args([*flags, *arguments], env=False)

    if "model.encoder" not in plugins:  # a subclass chooses its own
        return attempt(plugins, arguments)
    first = next(
        (i for i, flag in enumerate(arguments) if flag.startswith("--model.encoder")), None
    )
    if first is None:
        with suppress(InputError):  # a config may have options without a name
            return attempt(plugins | {"model.encoder": None}, arguments)
    try:
        return attempt(plugins, arguments)
    except UnnamedEncoder:
        if first is None:
            raise
    # A config said "encoder: null", as --print_config does.
    grand = f"--model.encoder={plugins['model.encoder']['class_path']}"
    return attempt(plugins, [*arguments[:first], grand, *arguments[first:]])


def _as_data(value: Any) -> Any:
    if isinstance(value, Namespace):
        value = value.as_dict()
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items() if not key.startswith("__")}
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    return value if isinstance(value, bool | int | float | str | None) else str(value)
