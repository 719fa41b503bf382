import os
from typing import Any

from typing_extensions import Buffer

MAX_THREADS: int

# The name, dtype, shape and type of an input or output.
_Parameter = tuple[str, str, tuple[int | str, ...], str]

def host_supports(target: str, /) -> bool:
    """Whether this machine runs code for an instruction set, such as "x86-64-v3"."""

class Executable:
    def __init__(self, image: Buffer, /) -> None:
        """Copies and verifies the bytes of a .fvm file."""

    @staticmethod
    def load(path: str | os.PathLike[str], /) -> Executable: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def inputs(self) -> list[_Parameter]: ...
    def outputs(self) -> list[_Parameter]: ...
    def state(self) -> list[tuple[str, str]]: ...
    def metadata(self) -> list[tuple[str, str]]: ...
    def launches(self) -> list[tuple[str, str, list[str]]]:
        """For each kernel call: the kernel's name, its ops, and the nodes that they came from."""

    def libraries(self) -> list[tuple[str, int]]:
        """The instruction set of each library of kernels, and its size in bytes."""

    def weights(self) -> list[tuple[str, int]]:
        """The name of each weight, and its size in bytes."""

    def disassemble(self) -> str: ...

class State: ...

class Runner:
    def __init__(
        self, executable: Executable, threads: int | None, memory_limit: int | None, /
    ) -> None: ...
    @property
    def threads(self) -> int: ...
    def trim(self) -> None: ...
    def new_state(self, initial: dict[str, Any], /) -> State: ...
    def run(self, inputs: tuple[Any, ...], /) -> tuple[Any, ...]: ...
    def run_by_name(
        self, inputs: dict[str, Any], state: State | None, timeout: float | None, /
    ) -> tuple[Any, ...]: ...
