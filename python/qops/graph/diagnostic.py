"""A report of a missed optimization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

DiagnosticKind = Literal["float", "unfused"]


@dataclass(frozen=True)
class Diagnostic:
    """Why the node named `node` runs in float32 or is not fused. There is one per kind at most."""

    node: str
    kind: DiagnosticKind
    reason: str

    @property
    def message(self) -> str:
        return f"stays float: {self.reason}" if self.kind == "float" else self.reason

    def __str__(self) -> str:
        return f"{self.node}: {self.message}"
