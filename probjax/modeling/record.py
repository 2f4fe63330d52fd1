"""What a model is. The modules that work on one take this; `Model` offers them as methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from probjax.modeling.data import describe_shapes


@dataclass(frozen=True, eq=False, repr=False)
class ModelRecord:
    """The fields of a `Model`."""

    function: Callable[..., Any]
    data: Mapping[str, Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("data", "fixed"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, dict(self.data), dict(self.fixed))

    def __repr__(self) -> str:
        fixed = f", with {', '.join(self.fixed)} fixed" if self.fixed else ""
        name = getattr(self.function, "__name__", "model")
        return f"<Model {name}({describe_shapes(self.data)}){fixed}>"
