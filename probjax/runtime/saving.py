"""The one way to save a result: its kind, and its fields by name.

A result is a frozen dataclass that inherits from `Storable` and sets `kind`. To add a field, give
it a default, which is what files from before then load with. If the field holds a dataclass, list
that in `_records`. A class overrides `_to_content` and `_from_content` only for fields that
`storage` cannot write as they stand. Kinds, fields and records keep their names for good.
"""

import dataclasses
from typing import Any, ClassVar, Self

from probjax.runtime import storage
from probjax.runtime.placement import Resident, placed
from probjax.runtime.problems import Problem

Content = dict[str, Any]  # By the fields' names, less any leading underscore.

# The classes that read each kind of file, in the order of their definition.
CLASSES: dict[str, list[type["Storable"]]] = {}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Storable:
    """A result that `save` writes and `pj.load` reads."""

    kind: ClassVar[str]
    _records: ClassVar[tuple[type, ...]] = ()
    """The dataclasses that its file may hold, besides `Problem`."""
    _marker: ClassVar[str | None] = None
    """If it shares its kind with an earlier class, the key that only its own files have."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls) and cls.__module__.startswith("probjax."):
            CLASSES.setdefault(cls.kind, []).append(cls)

    @placed
    def save(self, path: storage.PathLike) -> None:
        """Write a file for `pj.load`. It holds no code, and so no model.

        Args:
            path: The file's exact name. An older file there is replaced only by a complete one.

        Raises:
            FileNotFoundError: If the file's folder does not exist.
            PermissionError: If that folder cannot be written to.
        """
        storage.write(path, self.kind, self._to_content())

    def _to_content(self) -> Content:
        return {key: getattr(self, name) for key, name in self._names_by_key().items()}

    @classmethod
    def _from_content(cls, content: Content, model: Any) -> Self:
        """The reverse of `_to_content`. `model` is what the user gave `pj.load`."""
        names = cls._names_by_key()
        for key in content:
            if key not in names:
                raise ValueError(
                    f"The saved {cls.kind} has a field {key!r}, from a newer probjax. Upgrade."
                )
        return cls(**{names[key]: value for key, value in content.items()})

    @classmethod
    def _place_in(cls, content: Content) -> str:
        """The `device` of the result with this content. It is rebuilt there."""
        return "cpu:0"

    @classmethod
    def _names_by_key(cls) -> dict[str, str]:
        fields = dataclasses.fields(cls)
        return {field.name.removeprefix("_"): field.name for field in fields if field.init}


def restore(path: storage.PathLike, kind: str, model: object) -> Storable:
    """The result in a file of this kind."""
    classes = CLASSES[kind]
    records = [record for cls in classes for record in cls._records]
    content = storage.read(path, kind, [Problem, *records])
    marked = (cls for cls in classes if cls._marker is not None and cls._marker in content)
    cls = next(marked, classes[0])
    return _rebuilt(_File(cls, content, model))


@dataclasses.dataclass(frozen=True)
class _File(Resident):
    cls: type[Storable]
    content: Content
    model: object

    def _place_text(self) -> str:
        return self.cls._place_in(self.content)


@placed
def _rebuilt(file: _File) -> Storable:
    return file.cls._from_content(file.content, file.model)
