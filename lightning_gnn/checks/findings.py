"""The results of the checks, for a terminal and for ``check.json``."""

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
    """The result of one check.

    Attributes:
        status: ``fail`` means that the scores of a run would be wrong, and ``warn`` that they may
            be. ``not-applicable`` means that the check had nothing to observe.
        evidence: What the check observed.
        remedy: What to change, if the status is ``warn`` or ``fail``.

    Example:
        >>> from lightning_gnn.checks import Finding
        >>> Finding("fail", "Two stages overlap.", "Give each item one stage.").status
        'fail'
    """

    status: Status
    evidence: str
    remedy: str = ""


class NotApplicable(Exception):
    """Ends a check that has nothing to observe. The message gives the reason."""


class Findings(Mapping[str, Finding]):
    """What ``check`` returns: a read-only mapping from each check's name to its ``Finding``.

    Args:
        found: The findings by name, in the order in which the checks ran.
        about: The settings that were checked, which ``write`` stores beside the findings.

    Example:
        >>> from lightning_gnn.checks import Finding, Findings
        >>> findings = Findings({"homophily": Finding("warn", "It is low.", "Try mlp.")}, {})
        >>> findings.passed, findings.having("warn")
        (True, ['homophily'])
    """

    def __init__(self, found: dict[str, Finding], about: dict[str, Any]) -> None:
        self._findings = found
        self._settings = about

    def __getitem__(self, name: str) -> Finding:
        return self._findings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._findings)

    def __len__(self) -> int:
        return len(self._findings)

    def having(self, status: Status) -> list[str]:
        """The names of the checks with this status."""
        return [name for name, finding in self.items() if finding.status == status]

    @property
    def passed(self) -> bool:
        """Whether no check failed. Some may have warned."""
        return not self.having("fail")

    def __repr__(self) -> str:
        return ", ".join(f"{len(self.having(status))} {status}" for status in _STYLES)  # type: ignore[arg-type]

    def show(self) -> None:
        """Print every finding with its evidence and remedy, and then a summary."""
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, style="bold")
        table.add_column(overflow="fold")
        for name, finding in self.items():
            status = finding.status.replace("not-applicable", "n/a")
            details = Text(printable(finding.evidence), "dim" if status == "n/a" else "")
            if finding.remedy:
                details.append(f"\nRemedy: {printable(finding.remedy)}", "bold")
            table.add_row(Text(status, _STYLES[finding.status]), name, details)
        console().print(table)
        failed = "" if self.passed else f": {', '.join(self.having('fail'))} failed"
        console().print(f"\n{self!r}{failed}.", soft_wrap=True)

    def write(self, path: Path) -> None:
        """Write the findings and the checked settings in the format of ``check.json``."""
        checks = [{"name": name, **asdict(finding)} for name, finding in self.items()]
        document = {"format": FORMAT, "passed": self.passed, "checks": checks, **self._settings}
        with replacing(path) as file:
            file.write(json.dumps(document, indent=2) + "\n")
