"""Typed records to and from the JSON in which they are stored."""

import dataclasses
import functools
from typing import Annotated, Any, TypeVar

import pydantic

Json = dict[str, Any]
Count = Annotated[int, pydantic.Field(strict=True, ge=0)]

T = TypeVar("T")


class InvalidDocument(ValueError):
    """Says which key is wrong, and how."""


@functools.cache
def _adapter(record_type: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(record_type)


def from_document(record_type: type[T], document: Any) -> T:
    """Checks parsed JSON against the record's annotations. Keys that it does not know are passed over."""
    try:
        return _adapter(record_type).validate_python(document)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InvalidDocument(f'it lacks "{key}"' if fault["type"] == "missing" else f"{key}: {fault['msg']}") from None


def to_document(record: Any) -> Any:
    """Turns a record into a dict, for `json.dumps(..., default=to_document)`."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
