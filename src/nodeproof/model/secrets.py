"""Keeps secrets out of what a run saves, should a command print its environment."""

import functools
import os
import re
from typing import TypeVar

import msgspec

Data = TypeVar("Data", bound=msgspec.Struct)

_WORDS = ("SECRET", "TOKEN", "PASSWORD", "PASSWD", "CREDENTIAL", "API_KEY", "APIKEY", "ACCESS_KEY", "PRIVATE_KEY")
_ASSIGNMENT = re.compile(rf"((?:{'|'.join(_WORDS)})[A-Z0-9_]{{0,40}}=[\"']?)[^\s\"'\\]+")
_SHORTEST = 8
_MASK = "[redacted]"


@functools.cache
def _own_secrets() -> list[str]:
    """The runner's. A value that is a path says where a secret is, and is none itself."""
    values = (value for name, value in os.environ.items() if any(word in name.upper() for word in _WORDS))
    return sorted((v for v in values if len(v) >= _SHORTEST and not v.startswith("/")), key=len, reverse=True)


def redacted_text(text: str) -> str:
    for secret in _own_secrets():
        text = text.replace(secret, _MASK)
    return _ASSIGNMENT.sub(rf"\1{_MASK}", text) if any(word in text for word in _WORDS) else text


def redacted(data: Data, *fields: str) -> Data:
    """With the text in the named fields redacted, however deep it lies."""
    return msgspec.structs.replace(data, **{name: _walk(getattr(data, name)) for name in fields})


def _walk(value: object) -> object:
    if type(value) is str:
        return redacted_text(value)
    if isinstance(value, tuple):
        return tuple(map(_walk, value))
    return redacted(value, *value.__struct_fields__) if isinstance(value, msgspec.Struct) else value
