"""Write the reference pages that come from the code: python docs/generate.py

Run it after changing a flag, a help text or a route. A test fails while a page is out of date.
"""

import argparse
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nearkin.cli import build_parser
from nearkin.cli.parser import Parser
from nearkin.server.app import build_app
from nearkin.server.settings import ServerSettings

REFERENCE = Path(__file__).parent / "reference"

_NOTICE = "<!-- Written by docs/generate.py. Change the code, and run that again. -->"
_ON_EVERY_COMMAND = ("help", "help_all", "json")
_WORTH_A_LINK = 4  # a few shared flags are quicker to read again than to look up


def pages() -> dict[Path, str]:
    blocks = {"commands.md": _commands_page(), "routes.md": _routes_page()}
    return {REFERENCE / name: "\n\n".join([_NOTICE, *each]) + "\n" for name, each in blocks.items()}


def _commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command also takes `--json`, `--help` and `--help-all`, and `nearkin --version` "
        "prints the\nrelease. [The reference's first page](index.md#what-all-commands-share) "
        "explains MODEL, DATA and the\nexit statuses."
    )
    commands = list(_commands_below(build_parser()))
    yield _table(["Command", "Does"], ([_link(each), each.description] for each in commands))
    described_under: dict[tuple[str, str], Parser] = {}
    for command in commands:
        yield from _describe_command(command, described_under)


def _commands_below(parser: Parser) -> Iterator[Parser]:
    if parser._subparsers is None:
        yield parser
        return
    for child in parser._subparsers._group_actions[0].choices.values():
        yield from _commands_below(child)


def _describe_command(
    command: Parser, described_under: dict[tuple[str, str], Parser]
) -> Iterator[str]:
    yield f"## {command.prog}"
    yield command.description
    yield "\n".join(["```text", command.synopsis(), "```"])

    arguments = [each for each in command._actions if each.dest not in _ON_EVERY_COMMAND]
    by_owner = defaultdict(list)
    for each in arguments:
        if each.option_strings and not each.required:
            by_owner[described_under.setdefault(_row(command, each), command)].append(each)
    linked = {
        owner: flags
        for owner, flags in by_owner.items()
        if owner is not command and len(flags) >= _WORTH_A_LINK
    }
    own = [each for each in arguments if not any(each in flags for flags in linked.values())]

    positional, optional, *sections = command._action_groups
    tables = {"Argument": positional._group_actions + optional._group_actions}
    tables |= {f"Flags: {each.title}": each._group_actions for each in sections}
    for title, members in tables.items():
        if rows := [_row(command, each) for each in members if each in own]:
            yield _table([title, "Meaning"], rows)
    for owner, flags in linked.items():
        names = ", ".join(f"`{name}`" for each in flags for name in each.option_strings)
        yield textwrap.fill(f"As for {_link(owner)}: {names}.", 100, break_on_hyphens=False)


def _row(command: Parser, argument: argparse.Action) -> tuple[str, str]:
    names = ", ".join(f"`{name}`" for name in argument.option_strings or [argument.metavar])
    meaning = argument.help.replace("%%", "%")
    if not argument.option_strings or argument.nargs == 0:
        return names, meaning
    value = command._get_formatter()._format_args(argument, argument.dest.upper())
    if argument.choices or "|" in value:  # a bar would end the table's cell
        choices = argument.choices or value.split("|")
        if all(choice in meaning for choice in choices):
            return names, meaning
        return names, f"{meaning} Choices: {', '.join(f'`{each}`' for each in choices)}."
    return f"`{argument.option_strings[0]} {value}`", meaning


def _link(command: Parser) -> str:
    return f"[`{command.prog.removeprefix('nearkin ')}`](#{command.prog.replace(' ', '-')})"


def _routes_page() -> Iterator[str]:
    openapi = build_app(ServerSettings()).openapi()
    schemas = openapi["components"]["schemas"]
    yield "# Routes"
    yield (
        "[`nearkin serve`](../guide/serving.md) answers these routes. It also has its page at "
        "`GET /`, and the\nsame list for programs at `GET /openapi.json`. [Serving](serving.md) "
        "has the roles, errors and\nlimits, and the `warnings` that any reply may have."
    )
    rows = [
        [
            f"`{method.upper()} {path}`",
            route.get("x-role", "none"),
            route["description"],
            _takes(route, schemas),
            _type_of(_json_schema(route["responses"].get("200", {}))),
        ]
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
    ]
    yield _table(["Route", "Role", "Does", "Takes", "Gives"], rows)
    for name, schema in schemas.items():
        if not name.startswith("Body_") and not name.endswith("ValidationError"):  # FastAPI's own
            yield from _describe_schema(name, schema)


def _takes(route: dict[str, Any], schemas: dict[str, Any]) -> str:
    parts = []
    body = route.get("requestBody", {})
    if form := body.get("content", {}).get("multipart/form-data"):
        fields = schemas[_name_in(form["schema"])]["properties"]
        parts.append("In a form: " + ", ".join(f"`{name}`" for name in fields))
    if json_body := _json_schema(body):
        parts.append(f"As JSON: {_type_of(json_body)}")
    if in_url := [each for each in route.get("parameters", []) if each["in"] == "query"]:
        parts.append("In the URL: " + ", ".join(map(_parameter, in_url)))
    return ". ".join(parts)


def _parameter(parameter: dict[str, Any]) -> str:
    default = parameter["schema"].get("default")
    return f"`{parameter['name']}`" + (f" (default {default})" if default else "")


def _describe_schema(name: str, schema: dict[str, Any]) -> Iterator[str]:
    yield f"## {name}"
    if "description" in schema:
        yield schema["description"]
    rows = (
        [f"`{key}`", _type_of(field), field.get("description", "")]
        for key, field in schema["properties"].items()
        if key != "warnings"
    )
    yield _table(["Key", "Type", "Meaning"], rows)


def _json_schema(message: dict[str, Any]) -> dict[str, Any]:
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _type_of(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return f"[{_name_in(schema)}](#{_name_in(schema).lower()})"
    if "anyOf" in schema:
        return " or ".join(map(_type_of, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_type_of(schema['items'])}"
    return schema.get("type", "")


def _name_in(reference: dict[str, str]) -> str:
    return reference["$ref"].rpartition("/")[2]


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
