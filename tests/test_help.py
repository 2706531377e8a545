import re
import shlex

import pytest

from helpers import parsers_below
from nearkin.cli import build_parser, main

each_command = pytest.mark.parametrize(
    "parser", list(parsers_below(build_parser())), ids=lambda parser: parser.prog
)


@pytest.fixture
def printed(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")

    def run(parser, flag):
        with pytest.raises(SystemExit, match="0"):
            main([*parser.prog.split()[1:], flag])
        return capsys.readouterr().out

    return run


@each_command
def test_help_fits_a_screen_or_two(parser, printed):
    lines = printed(parser, "--help").splitlines()
    assert len(lines) <= 50
    assert max(map(len, lines)) <= 80


@each_command
def test_help_has_examples_that_parse(parser, printed):
    assert parser.examples
    for example in parser.examples:
        assert example.startswith(parser.prog)
        assert example in printed(parser, "--help")
        if not example.endswith("--help"):
            build_parser().parse_args(shlex.split(example)[1:])


@each_command
def test_help_all_has_every_flag_and_help_says_when_it_has_not(parser, printed):
    def missing(text):
        return set(parser._option_string_actions) - set(re.findall(r"-[\w-]+", text))

    assert not missing(printed(parser, "--help-all"))
    short = printed(parser, "--help")
    assert bool(missing(short) - {"-h", "--help", "--help-all"}) == ("--help-all" in short)


@each_command
def test_each_flag_has_a_sentence_of_its_own(parser):
    sentences = [each.help for each in parser._get_optional_actions()]
    assert len(set(sentences)) == len(sentences)
    for sentence in sentences:
        assert not re.match(r"(Likewise|Default|Its|Of|That of|auto)\b", sentence)
