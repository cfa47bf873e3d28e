"""A parser whose errors are short, and say what to type instead."""

import re
import sys
from typing import Any, NoReturn

from lightning.pytorch.cli import LightningArgumentParser

from lightning_gnn.component import options_of
from lightning_gnn.errors import InputError, suggest

_NOISE = re.compile(
    r"Errors:|Does not validate against|Subtypes:|Given value|Expected a <class '(NoneType|str)'>"
)
_NESTED = {
    "Solver": ("solver", ".solver"),
    "Readout": ("readout", ".readout"),
    "Scorer": ("scorer", ".scorer"),
    "NegativeSampler": ("negative sampler", ".negatives (or .eval_negatives)"),
}


class UnnamedEncoder(InputError):
    """There are options of an encoder, and no encoder that they belong to."""


class Parser(LightningArgumentParser):
    """Reports a mistake without the pages of usage and the list of types that were tried."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # an inner parser, whose caller goes on
            super().error(message, ex)
        lines = (line.strip(" -") for line in message.splitlines())
        text = " ".join(dict.fromkeys(line for line in lines if not _NOISE.match(line)))
        kind = UnnamedEncoder if re.search(r"\bEncoder is abstract", text) else InputError
        raise kind(self._explained(text.rstrip(".")))

    def _explained(self, text: str) -> str:
        if typed := re.search(r"nrecognized arguments: ([^\s=]+)", text):
            flags = [flag for action in self._actions for flag in action.option_strings]
            nested = [flag for flag in flags if flag.endswith("." + typed[1].lstrip("-"))]
            near = f" Did you mean {nested[0]!r}?" if nested else suggest(typed[1], flags)
            return f"{text}.{near} See: {self.prog} --help"
        if empty := re.search(r"argument (?:-\w/)?(--[\w.]+)(\S*): expected one argument", text):
            # The options of a plugin all belong to its own flag, which is all that argparse names.
            or_option = ", or an option of it," if empty[2] else ""
            return (
                f"{empty[1]}{or_option} has no value. Give one, as FLAG=VALUE if it starts with -."
            )
        if listed := re.search(r'key "(data.transforms)".*Expected a <class .list', text):
            return f"{listed[1]} is a list. Add each with --{listed[1]}+ NAME, before its options."
        plugin = re.search(r'key "((?:model|data)\.(?:encoder|task|dataset|sampler))"', text)
        if plugin is None:
            return f"{text}. See: {self.prog} --help"
        flag = f"--{plugin[1]}"
        if abstract := re.search(r"(\w+) is abstract", text):
            kind, option = _NESTED.get(abstract[1], (abstract[1].lower(), ""))
            return f"Name the {kind} before its options: {flag}{option} NAME"
        if re.search(r"'class_path' is not", text):
            return f"In the config, put the options of {plugin[1]} under the key init_args."
        see_help = f"See: {self.prog} {flag}.help NAME"
        if unknown := re.search(r"'([\w.]+)\.(\w+)': Option '(\w+)' is not accepted$", text):
            module, name, option = unknown.groups()
            near = suggest(option, options_of(getattr(sys.modules[module], name)))
            hint = f" If you mean another plugin, name it first: {flag} NAME."
            return f"{name} has no option {option!r}.{near or hint} {see_help}"
        text = re.sub(r"Problem with given class_path '[\w.]*\.(\w+)'", r"In \1", text)
        return (
            f"{text.replace('Parser key ', '').replace('a typing.Literal', 'one of ')}. {see_help}"
        )


def instantiated(parser: LightningArgumentParser, config: Any) -> Any:
    """``config`` with its classes made. jsonargparse wraps what a constructor raised."""
    instantiate = getattr(parser, "instantiate", None) or parser.instantiate_classes
    try:
        return instantiate(config)
    except ValueError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise cause or InputError(" ".join(str(error).split())) from None
