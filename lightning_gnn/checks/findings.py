"""What the checks conclude, on a terminal and in ``check.json``."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from rich.table import Table
from rich.text import Text

from lightning_gnn._support.files import replacing
from lightning_gnn.errors import printable
from lightning_gnn.training.runs.console import console

FORMAT = 1

Status = Literal["pass", "warn", "fail", "not-applicable"]
_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "not-applicable": "dim"}


@dataclass(frozen=True)
class Finding:
    """The outcome of one check.

    Attributes:
        status: ``fail`` means that results would be wrong, and ``warn`` that they may be.
        evidence: What was observed.
        remedy: For ``warn`` and ``fail``, what to change.
    """

    status: Status
    evidence: str
    remedy: str = ""


class NotApplicable(Exception):
    """Ends a check that has nothing to observe, with the reason."""


class Findings(Mapping[str, Finding]):
    """A :class:`Finding` for each check's name."""

    def __init__(self, found: dict[str, Finding], about: dict[str, Any]) -> None:
        self._found, self._about = found, about

    def __getitem__(self, name: str) -> Finding:
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def having(self, status: Status) -> list[str]:
        """The names of the checks with this status."""
        return [name for name, each in self.items() if each.status == status]

    @property
    def passed(self) -> bool:
        """Whether no check failed. Some may have warned."""
        return not self.having("fail")

    def __repr__(self) -> str:
        return ", ".join(f"{len(self.having(status))} {status}" for status in _STYLES)  # type: ignore[arg-type]

    def show(self) -> None:
        """Print each with its evidence and remedy."""
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, style="bold")
        table.add_column(overflow="fold")
        for name, each in self.items():
            said = Text(printable(each.evidence), "dim" if each.status == "not-applicable" else "")
            if each.remedy:
                said.append(f"\nRemedy: {printable(each.remedy)}", "bold")
            status = each.status.replace("not-applicable", "n/a")
            table.add_row(Text(status, _STYLES[each.status]), name, said)
        console().print(table)
        failed = f": {', '.join(self.having('fail'))} failed" * (not self.passed)
        console().print(f"\n{self!r}{failed}.", soft_wrap=True)

    def write(self, path: Path) -> None:
        """As JSON, with the settings that were checked."""
        checks = [{"name": name, **asdict(each)} for name, each in self.items()]
        with replacing(path) as file:
            whole = {"format": FORMAT, "passed": self.passed, "checks": checks, **self._about}
            file.write(json.dumps(whole, indent=2) + "\n")
