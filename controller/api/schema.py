"""Field definitions that both generate a CRD's schema and read a job against it.

Reading never raises and never stops at the first fault. A field that is absent, null or at fault
reads as its default, so the rest of the spec stays usable.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from controller.api.quantities import QUANTITY
from controller.api.text import shorten

Json = dict[str, Any]

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
NOT_A_QUANTITY = "must be a quantity such as 2, 500m or 4Gi"
MAX_REPLICAS = 10_000
# etcd takes 1.5 MiB per object, which must also hold managedFields, the copy that
# `kubectl apply` keeps, and the status that says why.
MAX_SPEC_BYTES = 512 * 1024
# A host name, a Service name and a label value are all limited to this.
MAX_NAME_LENGTH = 63
# Linux refuses to start a process with a longer variable.
MAX_VARIABLE_BYTES = 128 * 1024

DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DNS_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing that is wrong with a job."""

    path: str
    problem: str

    def __str__(self) -> str:
        return f"{shorten(self.path, 200)}: {self.problem}"


@dataclass(frozen=True, slots=True)
class SpecWarning(Fault):
    """A setting that cannot do what its author meant. The job runs all the same."""

    # The reason of its event.
    reason: str = "IneffectiveSetting"


class UnservedField(SpecWarning):
    """A field that another release's CRD has stored, and that reading the spec leaves out."""


class Misspelling(Fault):
    """An unknown field whose name is close to that of a known one."""


class MissingReference(Fault):
    """The job refers to an object that does not exist. It waits for that, and does not fail."""


class LostKueuePatch(Fault):
    """An edit has removed what Kueue added to the job when it admitted it."""


@dataclass(frozen=True, kw_only=True)
class Field(ABC):
    description: str = ""
    required: bool = False
    default: Any = None
    # True if the API server fills the default in too. Only where Kubeflow's CRDs do, or its SDK
    # needs it: a stored default shows up as drift in GitOps tools.
    stored: bool = False
    # (CEL rule, message) pairs, which only the API server checks.
    rules: tuple[tuple[str, str], ...] = ()

    def read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        """The usable part of `value`, with defaults. Appends what is wrong with it to `faults`."""
        if value is None:
            if self.required:
                faults.append(Fault(path, "is required"))
        elif problem := self._problem(value):
            faults.append(Fault(path, f"{problem}, not {show(value)}"))
        else:
            return self._read(value, path, faults)
        return None if self.default is None else self._read(self.default, path, faults)

    def openapi(self) -> Json:
        validations = [{"rule": rule, "message": message} for rule, message in self.rules]
        keywords = self._openapi() | {
            "description": self.description or None,
            "default": self.default if self.stored else None,
            "x-kubernetes-validations": validations or None,
        }
        return {keyword: value for keyword, value in keywords.items() if value is not None}

    @abstractmethod
    def _problem(self, value: Any) -> str | None: ...

    @abstractmethod
    def _openapi(self) -> Json:
        """The keywords for this type. Those that are None are left out."""

    def _read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        return value


class Boolean(Field):
    def _problem(self, value: Any) -> str | None:
        return None if isinstance(value, bool) else "must be true or false"

    def _openapi(self) -> Json:
        return {"type": "boolean"}


@dataclass(frozen=True, kw_only=True)
class Integer(Field):
    minimum: int = 0
    maximum: int = INT32_MAX

    def _problem(self, value: Any) -> str | None:
        if type(value) is not int:
            return "must be an integer"
        if value < self.minimum:
            return f"must be at least {self.minimum}"
        return f"must be at most {self.maximum}" if value > self.maximum else None

    def _openapi(self) -> Json:
        format_ = "int64" if self.maximum > INT32_MAX else "int32"
        # The API server does not enforce the format, and Go's clients cannot list an overflow.
        maximum = None if self.maximum == INT64_MAX else self.maximum
        return {"type": "integer", "minimum": self.minimum, "format": format_, "maximum": maximum}


@dataclass(frozen=True, kw_only=True)
class Text(Field):
    """A string. The empty one, where it is allowed, means the default, as it does in Go."""

    choices: tuple[str, ...] = ()
    pattern: str = ""
    pattern_means: str = ""

    def _problem(self, value: Any) -> str | None:
        if not isinstance(value, str):
            return "must be a string"
        if self.choices and value not in self.choices:
            return f"must be one of {', '.join(filter(None, self.choices))}"
        if self.pattern and not re.fullmatch(self.pattern, value):
            return f"must be {self.pattern_means}"
        return "must have a value" if self.required and not value else None

    def _read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        return value if value or self.default is None else self.default

    def _openapi(self) -> Json:
        pattern = f"^({self.pattern})$" if self.pattern else None
        return {"type": "string", "enum": list(self.choices) or None, "pattern": pattern}


class Quantity(Field):
    """`2`, `0.5` or `500m`. Reads as a string."""

    def _problem(self, value: Any) -> str | None:
        valid = isinstance(value, str | int | float) and QUANTITY.fullmatch(str(value).strip())
        return None if valid else NOT_A_QUANTITY

    def _read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        return str(value).strip()

    def _openapi(self) -> Json:
        # One stored value that Go cannot decode stops its clients from listing any job of the kind.
        # int-or-string would refuse `cpu: 0.5`, which a pod accepts, and a CRD has no other union.
        # So this is untyped, with bounds that no boolean, list or object can meet.
        return {
            "x-kubernetes-preserve-unknown-fields": True,
            "pattern": f"^{QUANTITY.pattern}$",
            "not": {"enum": [True, False]},
            "minItems": 1,
            "maxItems": 0,
            "minProperties": 1,
            "maxProperties": 0,
        }


@dataclass(frozen=True, kw_only=True)
class Object(Field):
    fields: Mapping[str, Field]
    # True if fields that are not named here pass through, for the API server to judge.
    open: bool = False

    def _problem(self, value: Any) -> str | None:
        return None if isinstance(value, dict) else "must be an object"

    def _read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        result = dict(value) if self.open else {}
        for name, field in self.fields.items():
            result[name] = field.read(value.get(name), f"{path}.{name}", faults)
        return {name: item for name, item in result.items() if item is not None}

    def _openapi(self) -> Json:
        return {
            "type": "object",
            "properties": {name: field.openapi() for name, field in self.fields.items()} or None,
            "required": [name for name, field in self.fields.items() if field.required] or None,
            "x-kubernetes-preserve-unknown-fields": self.open or None,
        }


@dataclass(frozen=True, kw_only=True)
class MapOf(Field):
    values: Field

    def _problem(self, value: Any) -> str | None:
        return None if isinstance(value, dict) else "must be an object"

    def _read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        items = (
            (key, self.values.read(item, f"{path}.{key}", faults)) for key, item in value.items()
        )
        return {key: item for key, item in items if item is not None}

    def _openapi(self) -> Json:
        return {"type": "object", "additionalProperties": self.values.openapi()}


@dataclass(frozen=True, kw_only=True)
class ListOf(Field):
    items: Field
    max_items: int | None = None
    # The required field that tells the items apart, if server-side apply is to merge them.
    key: str = ""

    def _problem(self, value: Any) -> str | None:
        if not isinstance(value, list):
            return "must be a list"
        if self.max_items is not None and len(value) > self.max_items:
            return f"must have at most {self.max_items} items"
        return "must have at least one item" if self.required and not value else None

    def _read(self, value: Any, path: str, faults: list[Fault]) -> Any:
        faults += (
            Fault(f"{path}[{i}]", "is empty") for i, item in enumerate(value) if item is None
        )
        items = (self.items.read(item, f"{path}[{i}]", faults) for i, item in enumerate(value))
        return [item for item in items if item is not None]

    def _openapi(self) -> Json:
        schema: Json = {"type": "array", "items": self.items.openapi(), "maxItems": self.max_items}
        if self.key:
            schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [self.key]}
        return schema


def show(value: Any) -> str:
    """How the message of a fault quotes a value."""
    if value is None:
        return "unset"
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "a list" if value else "an empty list"
    if not isinstance(value, str):
        return str(value).lower()[:60]
    # Odd spaces may be the very fault, so they are spelt out and not tidied away.
    quoted = repr(value[:61])[1:-1]
    return f'"{quoted}"' if len(quoted) <= 60 else f'"{quoted[:57]}..."'


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A clause to append to a complaint; empty if nothing is close."""
    by_lower = {each.lower(): each for each in known}
    close = get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.7)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def unknown_fields(value: Any, schema: Json, path: str) -> Iterator[Fault]:
    """`schema` is OpenAPI. An object for which it names no fields may have any."""
    if isinstance(value, list):
        for index, item in enumerate(value if "items" in schema else ()):
            yield from unknown_fields(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict):
        known = schema.get("properties", {})
        for key, item in value.items():
            inner_path = f"{path}.{key}" if path else str(key)
            if inner := known.get(key) or schema.get("additionalProperties"):
                yield from unknown_fields(item, inner, inner_path)
            elif known:
                hint = did_you_mean(str(key), known)
                yield (Misspelling if hint else Fault)(inner_path, f"is not a known field{hint}")


def unserved_fields(field: Field, value: Any, path: str) -> Iterator[UnservedField]:
    """Warns of all that `field.read` leaves out of `value` without a fault."""
    if isinstance(field, ListOf) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from unserved_fields(field.items, item, f"{path}[{index}]")
    elif isinstance(field, MapOf) and isinstance(value, dict):
        for key, item in value.items():
            yield from unserved_fields(field.values, item, f"{path}.{key}")
    elif isinstance(field, Object) and isinstance(value, dict):
        for key, item in value.items():
            if key in field.fields:
                yield from unserved_fields(field.fields[key], item, f"{path}.{key}")
            elif not field.open and item is not None:
                problem = "has no effect, because trainwarden does not know this field"
                yield UnservedField(f"{path}.{key}", problem + did_you_mean(key, field.fields))
