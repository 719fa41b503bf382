"""The exceptions. The extension modules raise these classes too, and find them by name."""


class Error(Exception):
    """The base of every error that Ferrule raises."""

    __module__ = "ferrule"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "ferrule"  # Tracebacks and pickles then use the public name.


class ProgramError(Error):
    """The model is wrong or unsupported."""


class RunError(Error):
    """A run failed. The VM is still usable."""


class InputError(RunError):
    """The inputs are not ones that the model accepts."""


class ResourceError(RunError):
    """A run reached a limit, or the machine refused memory, a thread or a file descriptor."""


class Cancelled(RunError):
    """A run did not finish within its timeout."""


class FormatError(Error):
    """A file cannot be read, is damaged, or is not a .fvm."""


class IncompatibleError(FormatError):
    """A file needs another CPU or a newer Ferrule."""


class InternalError(Error):
    """A bug in Ferrule."""
