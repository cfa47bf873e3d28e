"""Behavioural checks of any data, sampler, encoder and task."""

from lightning_gnn.checks.findings import Finding, Findings
from lightning_gnn.checks.suite import check

__all__ = ["Finding", "Findings", "check"]
