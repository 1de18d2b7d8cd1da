"""The exceptions that loading and running a model raise."""


class SessionError(Exception):
    """The base class of the exceptions in this module."""


class ModelError(SessionError, ValueError):
    """A model cannot be loaded, or its files have changed since it was loaded."""


class DamagedModelError(ModelError):
    """The file is not a well-formed ONNX model, so no runtime can load it."""


class UnsupportedModelError(ModelError):
    """The file is well formed, but qops cannot run one of its nodes or it exceeds a limit."""


class InvalidArgumentError(SessionError):
    """The model cannot run on the given feed, output names or replacement initializers."""


class InvalidArgumentValueError(InvalidArgumentError, ValueError):
    """An argument has an invalid name, shape or value."""


class InvalidArgumentTypeError(InvalidArgumentError, TypeError):
    """An argument has an invalid type or dtype."""


class RunTerminatedError(SessionError, RuntimeError):
    """`RunOptions.terminate` was set before or during the run."""


def raise_if_unsupported(messages: list[str]) -> None:
    """Raise one UnsupportedModelError that lists all of `messages`, if there are any."""
    if len(messages) == 1:
        raise UnsupportedModelError(messages[0])
    if messages:
        heading = f"the model has {len(messages)} problems:"
        raise UnsupportedModelError("\n  ".join([heading, *messages]))
