"""Replace the `onnxruntime` package, so that libraries built on it run on qops unchanged."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from qops import errors, options, session
from qops.feeds import NodeArg, format_tensor_type
from qops.io_binding import IOBinding
from qops.onnx.dtypes import DTYPES
from qops.onnx.model import ModelMetadata
from qops.ort_api import describe_missing_name
from qops.ort_value import OrtValue

_PACKAGE_NAME = "onnxruntime"
_VERSION = "1.23.0+qops"  # wrappers compare it with ONNX Runtime's releases
_EXCEPTION_CLASSES = {
    "EPFail": errors.SessionError,
    "Fail": errors.SessionError,
    "InvalidArgument": errors.InvalidArgumentError,
    "InvalidGraph": errors.DamagedModelError,
    "InvalidProtobuf": errors.DamagedModelError,
    "NoSuchFile": FileNotFoundError,
    "NotImplemented": errors.UnsupportedModelError,
    "RuntimeException": errors.InvalidArgumentError,
}
_default_session_keywords: dict[str, Any] = {}


class InferenceSession(session.InferenceSession):
    """`onnxruntime.InferenceSession`. It takes its defaults from `replace_onnxruntime`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **(_default_session_keywords | kwargs))


_Session = InferenceSession  # the name in pickles of format 1


class TypeHelper:
    """`onnxruntime.transformers.io_binding_helper.TypeHelper`. It converts a NodeArg's `type`."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        scalar_types = {format_tensor_type(dtype): dtype.type for dtype in DTYPES.values()}
        if ort_type not in scalar_types:
            raise ValueError(f"qops does not support the type {ort_type!r}")
        return scalar_types[ort_type]

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        dtype = np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type))
        return getattr(import_module("torch"), dtype.name)


def replace_onnxruntime(*, per_token: bool = False, quantize: bool = False) -> None:
    """Make `import onnxruntime` import qops in this process, whether or not it is installed.

    Call it before importing anything that uses ONNX Runtime. `per_token` and `quantize` apply to
    every later `onnxruntime.InferenceSession`; call it again to change them.
    """
    imported_module = sys.modules.get(_PACKAGE_NAME)
    if imported_module is None:
        _register_modules()
        sys.meta_path.insert(0, _PackageFinder())
    elif getattr(imported_module, "InferenceSession", None) is not InferenceSession:
        raise RuntimeError(
            "onnxruntime is already imported, and its importers would keep the original module: "
            "call qops.replace_onnxruntime() before that import"
        )
    _default_session_keywords.update(per_token=per_token, quantize=quantize)


def _ignore_log_level(level: int) -> None:
    """qops has no process-wide logger."""


def _register_modules() -> None:
    members = (
        InferenceSession,
        IOBinding,
        ModelMetadata,
        NodeArg,
        OrtValue,
        options.ExecutionMode,
        options.GraphOptimizationLevel,
        options.RunOptions,
        options.SessionOptions,
        options.get_available_providers,
        options.get_device,
    )
    members_by_name = {member.__name__: member for member in members}
    _register_module(
        "onnxruntime",
        __version__=_VERSION,
        get_all_providers=options.get_available_providers,
        set_default_logger_severity=_ignore_log_level,
        set_default_logger_verbosity=_ignore_log_level,
        **members_by_name,
    )
    _register_module("onnxruntime.capi")
    _register_module("onnxruntime.capi.onnxruntime_inference_collection", **members_by_name)
    _register_module("onnxruntime.capi.onnxruntime_pybind11_state", **_EXCEPTION_CLASSES)
    _register_module("onnxruntime.transformers")
    _register_module("onnxruntime.transformers.io_binding_helper", TypeHelper=TypeHelper)


def _register_module(name: str, **members: object) -> None:
    def reject_attribute(attribute: str) -> NoReturn:
        raise AttributeError(describe_missing_name(f"{name}.{attribute}"))

    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members, __getattr__=reject_attribute)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


class _PackageDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: {_PACKAGE_NAME}\nVersion: {_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent.joinpath(path)


class _PackageFinder(DistributionFinder):
    """Rejects the submodules that are not registered, and supplies the package's metadata.

    Without metadata, optimum treats ONNX Runtime as absent, and ultralytics installs it.
    """

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        if fullname.startswith(f"{_PACKAGE_NAME}."):
            # Without `name`, so that `from onnxruntime import x` does not replace the message.
            raise ModuleNotFoundError(describe_missing_name(fullname))

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        if context is not None and context.name == _PACKAGE_NAME:
            yield _PackageDistribution()
