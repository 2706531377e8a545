"""A parser with two kinds of help: a screenful for most people, and every flag."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from nearkin.addresses import without_passwords
from nearkin.errors import did_you_mean


class Parser(argparse.ArgumentParser):
    """Passes on only the flags that were typed, so that defaults live in the functions alone."""

    def __init__(self, **options: Any) -> None:
        # Abbreviations are off: a new flag would break scripts that rely on one.
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)
        self.add_argument("--help-all", action=_HelpAll, nargs=0, help="Show every flag and exit.")
        self.examples: Sequence[str] = ()
        self.common_flags: Sequence[str] | None = None

    def introduce(self, *examples: str, common: str | None = None) -> None:
        """Give `--help` its examples, and the optional flags to show, in order. Default: all."""
        self.examples = examples
        self.common_flags = None if common is None else common.split()

    def format_help(self) -> str:
        required = [each for each in self._actions if each.required or not each.option_strings]
        optional = [each for each in self._actions if each not in required]
        optional = [each for each in optional if each.dest not in ("help", "help_all")]
        shown = optional
        if self.common_flags is not None:
            shown = [self._option_string_actions[flag] for flag in self.common_flags]
        more = len(optional) - len(shown)
        ending = f"`{self.prog} --help-all` has {more} more flags." if more else None
        return self._format([("arguments", required), ("flags", shown)], ending)

    def format_help_all(self) -> str:
        return self._format([(each.title, each._group_actions) for each in self._action_groups])

    def synopsis(self) -> str:
        """The command with its positional arguments and required flags."""
        words = [self.prog]
        for action in self._get_positional_actions():
            forms = {"+": "{}...", "?": "[{}]", argparse.PARSER: "{} ..."}
            words.append(forms.get(str(action.nargs), "{}").format(action.metavar))
        flags = (each for each in self._get_optional_actions() if each.required)
        return " ".join([*words, *(f"{each.option_strings[0]} {each.metavar}" for each in flags)])

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command's own parser refuses what it does not know, as it has the flags to suggest."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            hint = did_you_mean(unknown[0].partition("=")[0], self._option_string_actions)
            self.exit(
                2, f"Error: unrecognized arguments: {' '.join(unknown)}.{hint} {self._help}\n"
            )
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. {self._help}\n")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        super().exit(status, message and without_passwords(message))

    @property
    def _help(self) -> str:
        return f"See `{self.prog} --help`."

    def _format(
        self, sections: Sequence[tuple[str | None, list[argparse.Action]]], end: str | None = None
    ) -> str:
        head, body = _Formatter(self.prog), _Formatter(self.prog)
        head.add_usage(f"{self.synopsis()} [FLAGS]", [], [])
        head.add_text(self.description)
        for title, actions in sections:
            body.start_section(title)
            body.add_arguments(actions)
            body.end_section()
        body.add_text(end)
        examples = "".join(f"  {example}\n" for example in self.examples)
        return "\n".join(filter(None, [head.format_help(), examples, body.format_help()]))


class _Formatter(argparse.HelpFormatter):
    def add_argument(self, action: argparse.Action) -> None:
        super().add_argument(action)
        for command in self._iter_indented_subactions(action):  # argparse forgets their indent
            width = self._current_indent + len(command.dest)
            self._action_max_length = max(self._action_max_length, width)

    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        if action.option_strings and action.choices and not action.metavar:
            return "|".join(action.choices)  # as in the flags of a run
        return super()._format_args(action, default_metavar)

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)  # a flag's name stays whole


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any) -> None:
        print(parser.format_help_all(), end="")
        parser.exit()
