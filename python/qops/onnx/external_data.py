"""List the external data files that a model refers to."""

from __future__ import annotations

import numpy as np

from qops.onnx.reader import read_model
from qops.onnx.source import ByteArray, Extent, FileSource


def list_external_locations(model_path: str) -> list[str]:
    """Return each distinct `location` in the model, unvalidated, without opening any of them."""
    source = _LocationRecorder(model_path)
    read_model(source)
    return list(dict.fromkeys(source.recorded_locations))


class _LocationRecorder(FileSource):
    """Records the location of each external tensor, and supplies zeros as the tensor's data."""

    def __init__(self, model_path: str) -> None:
        super().__init__(model_path)
        self.recorded_locations: list[str] = []

    def read_external_data(self, extent: Extent) -> ByteArray:
        self.recorded_locations.append(extent.location)
        return np.zeros(extent.length, np.uint8)  # untouched zero pages are not resident
