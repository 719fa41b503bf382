"""Executables, and the VM that runs them. Nothing here needs the compiler."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from ferrule import _vm
from ferrule._errors import Error, InputError
from ferrule._files import StrPath, replace_atomically

Array = NDArray[Any]


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


Input = Array | np.generic | SupportsDLPack


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that is known only at run time is a name or a formula."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


class Executable:
    """A compiled model. It is immutable, so threads and VMs may share it."""

    def __init__(self, native: _vm.Executable) -> None:
        self._native = native

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return _describe(self._native.inputs())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return _describe(self._native.outputs())

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own key/value pairs."""
        return dict(self._native.metadata())

    def save(self, path: StrPath) -> None:
        """Writes a .fvm file. If that fails, whatever was at `path` is still there."""
        with replace_atomically(path) as file:
            file.write(self._native)


def _describe(parameters: list[tuple[str, str, tuple[int | str, ...]]]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, np.dtype(dtype), shape) for name, dtype, shape in parameters)


def load(path: StrPath) -> Executable:
    """Reads and verifies a .fvm file. Its native code is not loaded until a VM is made."""
    return Executable(_vm.Executable.load(path))


class Outputs(Sequence[Array]):
    """The results of one run, in order. Index it by position or by name; `in` takes a name."""

    __slots__ = ("_values", "names")

    def __init__(self, names: tuple[str, ...], values: tuple[Array, ...]) -> None:
        self.names = names
        self._values = values

    @overload
    def __getitem__(self, key: int | str) -> Array: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Array, ...]: ...
    def __getitem__(self, key: int | str | slice) -> Array | tuple[Array, ...]:
        if not isinstance(key, str):
            return self._values[key]
        if key not in self.names:
            raise KeyError(f"no output is named {key!r}; the model has {list(self.names)}")
        return self._values[self.names.index(key)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.names

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._values)

    def __repr__(self) -> str:
        return f"Outputs({dict(zip(self.names, self._values, strict=True))})"


class VM:
    """Runs an executable. Several threads may call one VM at once.

    By default all VMs share one pool, with a thread for each core that the process may use. A
    number of `threads`, which counts the caller, gives this VM a pool of its own.
    """

    def __init__(self, executable: Executable, threads: int | None = None, device: int = 0) -> None:
        if not isinstance(executable, Executable):
            raise TypeError(f"expected the result of compile or load, got {executable!r}")
        if threads is not None and not 1 <= operator.index(threads) <= _vm.MAX_THREADS:
            raise Error(f"threads must be from 1 to {_vm.MAX_THREADS}, got {threads}")
        if device != 0:
            raise Error(f"a CPU executable runs on device 0, got {device!r}")
        self._runner = _vm.Runner(executable._native, threads)
        self._output_names = tuple(output.name for output in executable.outputs)

    def run(self, inputs: Mapping[str, Input]) -> Outputs:
        """Runs on inputs given by name. The results belong to the caller."""
        if not isinstance(inputs, dict):
            if not isinstance(inputs, Mapping):
                raise InputError(f"expected a dict of inputs by name, got {type(inputs).__name__}")
            inputs = dict(inputs)
        return Outputs(self._output_names, self._runner.run_by_name(inputs))

    def __call__(self, *inputs: Input) -> Any:
        """Runs on inputs given in order. One result comes bare, and several as a tuple."""
        results = self._runner.run(inputs)
        return results[0] if len(results) == 1 else results
