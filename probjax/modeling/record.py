"""`ModelRecord`: a model's fields, which lower modules work on. `Model` adds the methods."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from probjax.modeling.data import Matrix, describe_shapes
from probjax.modeling.encoded import Encoded
from probjax.modeling.groups import Groups
from probjax.runtime import pickling
from probjax.runtime.errors import ModelError
from probjax.runtime.problems import warn

_ARRAYS = (np.ndarray, Groups, Matrix)


@dataclass(frozen=True, eq=False, repr=False)
class ModelRecord:
    """The fields of a `Model`.

    `_fixed_by_label` has those of the `fixed` values that came with labels, as they were given.
    Under `local_rows=` the model gains other processes' labels, and they are matched again.
    """

    function: Callable[..., Any]
    data: Mapping[str, Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    _fixed_by_label: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("data", "fixed"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __reduce__(self) -> tuple[Any, ...]:
        """The code is pickled apart, so that a result's numbers come back even if it cannot."""
        arrays = {name: x for name, x in self.data.items() if isinstance(x, _ARRAYS)}
        others = {name: None if name in arrays else x for name, x in self.data.items()}
        code: bytes | _LostFunction
        try:
            code = pickling.dumps((self.function, others))
        except Exception as error:  # A user's objects may refuse with any error.
            code = _lose(self._name, f"could not be pickled ({error})")
        return _unpickle, (
            type(self),
            self._name,
            code,
            arrays,
            dict(self.fixed),
            dict(self._fixed_by_label),
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", "model")

    def __repr__(self) -> str:
        if isinstance(self.function, Encoded):
            return self.function.describe(self.fixed)
        fixed = f", with {', '.join(self.fixed)} fixed" if self.fixed else ""
        return f"<Model {self._name}({describe_shapes(self.data)}){fixed}>"


AnyModel = TypeVar("AnyModel", bound=ModelRecord)


class _LostFunction:
    """Stands for a model function that did not come through a pickle, and says why if called."""

    def __init__(self, name: str, message: str) -> None:
        self.__name__ = name
        self._message = message

    def __call__(self, /, *args: object, **data: object) -> NoReturn:
        raise ModelError(self._message)


def _lose(name: str, cause: str) -> _LostFunction:
    message = (
        f"The function of the model {name!r} {cause}. An unpickled result has all its numbers, but "
        "cannot predict. To give it the model again, use result.save(path) and "
        "pj.load(path, model)."
    )
    warn(message)
    return _LostFunction(name, message)


def _unpickle(
    cls: type[ModelRecord],
    name: str,
    code: bytes | _LostFunction,
    arrays: dict[str, Any],
    *fixed: dict[str, Any],
) -> ModelRecord:
    if isinstance(code, _LostFunction):
        return cls(code, arrays, *fixed)
    try:
        function, others = pickle.loads(code)
    except Exception as error:  # As when its module is gone, or fails as it is imported.
        return cls(_lose(name, f"could not be unpickled ({error})"), arrays, *fixed)
    return cls(function, others | arrays, *fixed)
