"""Argument validation that the subcommands share."""

from __future__ import annotations

import argparse
import importlib.util


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def require_extra(module_name: str, extra_name: str, feature: str) -> None:
    """Raise ImportError if `module_name`, which `feature` needs, is not installed."""
    if importlib.util.find_spec(module_name) is None:
        raise ImportError(
            f"{feature} needs {module_name}: install it, or qops's [{extra_name}] extra"
        )
