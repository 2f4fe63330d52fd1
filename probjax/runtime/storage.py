"""The one file format of saved results and checkpoints. Reading a file runs no code from it.

A file is an uncompressed zip. Its member `probjax.json` is `{"format": 1, "kind": ..., "content":
...}`, and each array is a member `0.npy`, `1.npy`, ... in NumPy's format. In the content, null,
booleans, integers, finite floats, text and lists stand for themselves. Any other value is an object
with one entry, `{tag: parts}`, whose parts are a list of values written in the same way:

    array     member name                    dict       key, value, key, value, ...
    objects   shape, items in C order        tuple      items
    scalar    NumPy dtype, bytes in hex      record     name of a dataclass, dict of its fields
    float     "nan", "inf" or "-inf"         bytes      hex
    decimal   text                           interval   left, right, which side is closed
    date, time   ISO 8601                    period     text, frequency
    datetime, timestamp   ISO 8601, name of the time zone or null
    timedelta   days, seconds, microseconds  duration   a NumPy timedelta64 scalar

Every later release must read these files: add tags if need be, but never change one.
"""

import dataclasses
import datetime as dt
import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO
from zoneinfo import ZoneInfo

import jax
import numpy as np
import pandas as pd

FORMAT = 1
_INDEX = "probjax.json"

PathLike = str | os.PathLike[str]


def write(path: PathLike, kind: str, content: Any) -> None:
    """Save `content` at exactly `path`. If this fails or is killed, the old file stays whole."""
    target = require_writable(path)
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            _write_archive(file, kind, content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: PathLike, kind: str, classes: Iterable[type] = ()) -> Any:
    """The content of a file of this kind. `classes` are the only dataclasses it may hold."""
    allowed = {cls.__name__: cls for cls in classes}
    with _opened(path) as (archive, index):
        if index["kind"] != kind:
            raise _Refusal(f"holds a saved {index['kind']}, not a {kind}.")
        return _decode(index["content"], archive, allowed)


def to_bytes(content: object) -> bytes:
    """What a file of this content would hold, to send to another process."""
    buffer = io.BytesIO()
    _write_archive(buffer, "message", content)
    return buffer.getvalue()


def from_bytes(message: bytes, classes: Iterable[type] = ()) -> Any:
    """The reverse of `to_bytes`. `classes` are as for `read`."""
    with zipfile.ZipFile(io.BytesIO(message)) as archive:
        index = json.loads(archive.read(_INDEX))
        return _decode(index["content"], archive, {cls.__name__: cls for cls in classes})


def kind_of(path: PathLike) -> str:
    """What a file holds, without reading its arrays."""
    with _opened(path) as (_, index):
        return str(index["kind"])


def require_writable(path: PathLike) -> Path:
    """The file that `path` names. A long job calls this first, so as not to fail at its end."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f'A file is named by its path, such as "run.probjax", not by {path!r}.')
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {str(path)!r}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save {str(path)!r}: it is a folder or a device. Name a file.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot save {str(path)!r}: {target.parent} is not writable.")
    return target


def _write_archive(file: BinaryIO, kind: str, content: object) -> None:
    arrays: list[np.ndarray] = []
    index = json.dumps({"format": FORMAT, "kind": kind, "content": _encode(content, arrays)})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


class _Refusal(Exception):
    """Why a sound file cannot be read, worded to follow its name."""


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    with open(Path(path).expanduser(), "rb") as file:
        try:
            if file.read(2) not in (b"PK", b"P", b""):
                raise _Refusal("is not a file that probjax saved.")
            with zipfile.ZipFile(file) as archive:
                if _INDEX not in archive.namelist():
                    raise _Refusal("is not a file that probjax saved.")
                index = json.loads(archive.read(_INDEX))
                if index["format"] > FORMAT:
                    raise _Refusal(f"has format {index['format']}, from a newer probjax. Upgrade.")
                yield archive, index
        except _Refusal as refusal:
            raise ValueError(f"{str(path)!r} {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces in zipfile and NumPy under a dozen types.
            raise ValueError(f"{str(path)!r} is damaged or cut short ({error}).") from error


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    plain = value is None or isinstance(value, int | str)
    if plain or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    tag, parts = _take_apart(value, arrays)
    return {tag: [_encode(part, arrays) for part in parts]}


def _take_apart(value: Any, arrays: list[np.ndarray]) -> tuple[str, Iterable[Any]]:
    match value:
        case np.ndarray() if value.dtype.kind in "OT":
            return "objects", [list(value.shape), *value.flat]
        case np.ndarray() | jax.Array() if value.dtype.kind != "V":
            arrays.append(np.asarray(value))
            return "array", [f"{len(arrays) - 1}.npy"]
        case np.generic() if value.dtype.kind != "V":
            return "scalar", [value.dtype.str, value.tobytes().hex()]
        case Mapping():
            return "dict", [part for item in value.items() for part in item]
        case tuple():
            return "tuple", value
        case float():
            return "float", [str(value)]
        case Decimal():
            return "decimal", [str(value)]
        case bytes():
            return "bytes", [value.hex()]
        case dt.datetime():
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
            return "datetime" if type(value) is dt.datetime else "timestamp", [str(value), zone]
        case dt.date() | dt.time():
            return "date" if isinstance(value, dt.date) else "time", [value.isoformat()]
        case pd.Timedelta():
            return "duration", [value.to_timedelta64()]
        case dt.timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case pd.Period():
            return "period", [str(value), value.freqstr]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        raise TypeError(
            f"Cannot save {value!r:.60}: files hold no {type(value).__name__} of this sort."
        )
    fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return "record", [type(value).__name__, fields]


def _in_zone(moment: Any, zone: str | None) -> Any:
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


_BUILDERS: dict[str, Callable[..., Any]] = {
    "objects": lambda shape, *items: np.fromiter(items, object, len(items)).reshape(shape),
    "scalar": lambda dtype, digits: np.frombuffer(bytes.fromhex(digits), dtype)[0],
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "tuple": lambda *items: items,
    "float": float,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "datetime": lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone),
    "timestamp": lambda text, zone: _in_zone(pd.Timestamp(text), zone),
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "duration": pd.Timedelta,
    "timedelta": dt.timedelta,
    "period": pd.Period,
    "interval": pd.Interval,
}


def _decode(value: Any, archive: zipfile.ZipFile, allowed: dict[str, type]) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, allowed) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, parts)] = value.items()
    parts = _decode(parts, archive, allowed)
    if tag == "array":
        with archive.open(parts[0]) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # The checksum is verified only at a member's end.
                raise EOFError(f"{parts[0]} is longer than its header says")
        return array
    if tag == "record" and parts[0] in allowed:
        return allowed[parts[0]](**parts[1])
    if tag not in _BUILDERS:
        name = parts[0] if tag == "record" else tag
        raise _Refusal(f"holds a {name!r}, which is not expected here. Is it from a newer probjax?")
    return _BUILDERS[tag](*parts)
