"""The exceptions that Tenon raises, under ONNX Runtime's names."""


class Error(Exception):
    """The base of all the others."""


class InvalidArgument(Error, ValueError):
    """An input or an option is wrong."""


class Misuse(InvalidArgument, RuntimeError):
    """An `InvalidArgument` for which ONNX Runtime raises Python's `RuntimeError`."""


class NoSuchFile(Error):
    """A model or its external data cannot be opened."""


class InvalidProtobuf(Error):
    """A file is damaged, or is no ONNX model."""


class InvalidGraph(Error):
    """The model breaks a rule of the ONNX standard."""


class NotImplemented(Error):
    """The model is valid, but needs an operator or a type that Tenon lacks."""


class EPFail(Error):
    """The device that was asked for cannot be used."""


class RuntimeException(Error):
    """Memory ran out, on the host or on the GPU."""


class Fail(Error):
    """Anything else, such as an error from the system or a driver."""


class ModelLoadCanceled(Error):
    """`SessionOptions.set_load_cancellation_flag` stopped a load."""


# Tenon never raises the rest. Programs that were written for ONNX Runtime may still catch them.


class NoModel(Error):
    pass


class EngineError(Error):
    pass


class ModelLoaded(Error):
    pass


class ModelRequiresCompilation(Error):
    pass


class NotFound(Error):
    pass


class DeviceReset(Error):
    pass
