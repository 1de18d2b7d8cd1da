"""The options that run.py passes to each section."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from report import Page

DEFAULT_ROUND_COUNT = 25
QUICK_ROUND_COUNT = 3


class SectionSkippedError(Exception):
    """The section has no case to measure with these options or on this CPU."""


@dataclass(frozen=True)
class RunConfig:
    """`page` is None if results are only printed. `isa_cap` overrides the default target."""

    model_directory: Path
    scratch_directory: Path
    round_count: int
    row_pattern: str = ""
    page: "Page | None" = None
    isa_cap: str | None = None

    def select_cases(self, label, cases):
        """Yield the `cases` whose names match `row_pattern`, and print progress under `label`."""
        selected_cases = [
            case for case in cases if re.search(self.row_pattern, str(case), re.IGNORECASE)
        ]
        if not selected_cases:
            raise SectionSkippedError(f"no row matches --only {self.row_pattern!r}")
        for number, case in enumerate(selected_cases, 1):
            print(f"{label} [{number}/{len(selected_cases)}] {case}", file=sys.stderr)
            yield case
