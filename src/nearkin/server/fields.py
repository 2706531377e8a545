"""Holding a request against what its route takes, so that nothing in it is dropped in silence."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from nearkin.errors import InputError, did_you_mean

Shape = TypeVar("Shape", bound=BaseModel)
Names = Mapping[str, bool]  # whether each may be given several times

_FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")
_JSON = "application/json"
_MOST_NAMED = 20
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Fields:
    """The names that one route takes in each place, or None if it takes no such body.

    A JSON body without names may hold any.
    """

    url: Names
    form: Names | None
    json: Names | None

    @classmethod
    def of(cls, openapi: Mapping[str, Any], path: str, method: str) -> "Fields":
        """From the published description, which is therefore exact."""
        operation = openapi["paths"][path][method.lower()]
        bodies = {}
        for kind, body in operation.get("requestBody", {}).get("content", {}).items():
            name = body["schema"].get("$ref", "").rpartition("/")[2]
            schema = openapi["components"]["schemas"].get(name, body["schema"])
            bodies[kind] = {
                key: _is_list(each) for key, each in schema.get("properties", {}).items()
            }
        in_url = (each for each in operation.get("parameters", ()) if each["in"] == "query")
        return cls(
            url={each["name"]: _is_list(each["schema"]) for each in in_url},
            form=next((bodies[kind] for kind in _FORMS if kind in bodies), None),
            json=bodies.get(_JSON),
        )

    async def check(self, request: Request) -> list[str]:
        """Refuses a repeat of what is taken once. Returns a warning for all that is not taken."""
        warnings = self._unknown("URL", self.url, request.query_params.multi_items())
        if self.json is not None and has_json(request):
            pairs = _pairs_in(await request.body())
            warnings += self._unknown("JSON", self.json, pairs) if self.json else []
        elif self.form is not None:
            warnings += self._unknown("form", self.form, (await request.form()).multi_items())
        elif self.json is None and await request.body():
            warnings.append("This route takes no body, so that was ignored.")
        return warnings

    def _unknown(self, place: str, names: Names, given: Iterable[tuple[str, Any]]) -> list[str]:
        counts = Counter(name for name, _ in given)
        for name, count in counts.items():
            if count > 1 and not names.get(name, True):
                raise InputError(f"The {place} has `{name}` {count} times. This route takes one.")
        unknown = [name[:_LONGEST_NAME] for name in counts if name not in names]
        warnings = [
            f"The {place}'s `{name}` was ignored.{self._advice(name, names)}"
            for name in unknown[:_MOST_NAMED]
        ]
        if more := unknown[_MOST_NAMED:]:
            warnings.append(f"So were {len(more):,} more.")
        return warnings

    def _advice(self, name: str, names: Names) -> str:
        for place, taken in {"URL": self.url, "form": self.form, "JSON": self.json}.items():
            if name in (taken or ()):
                return f" Give it in the {place}."
        return did_you_mean(name, names)


def has_json(request: Request) -> bool:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return kind == _JSON or kind.endswith("+json")


def also_as_json(shape: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a form, or else JSON that it reads itself."""
    schema = {"$ref": f"#/components/schemas/{shape.__name__}"}
    return {"requestBody": {"content": {_JSON: {"schema": schema}}}}


async def read_json(request: Request, shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate_json(await request.body())
    except ValidationError as error:
        found = error.errors(include_url=False)[:_MOST_NAMED]
        located = [{**each, "loc": ("body", *each["loc"])} for each in found]
        raise RequestValidationError(located) from error


def _is_list(schema: Mapping[str, Any]) -> bool:
    return schema.get("type") == "array" or any(map(_is_list, schema.get("anyOf", ())))


def _pairs_in(body: bytes) -> Iterable[tuple[str, Any]]:
    """Those of the outermost object. What is no JSON is left for the route to refuse."""
    try:
        found = json.loads(body, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError):
        return ()
    return found.items() if isinstance(found, dict) else ()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((name, count),) = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(f"The JSON has `{name}` {count} times. Give it once.")
    return found
