"""A run's results so far, which its summary and its report are made from."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from nearkin.files import check_format_version, read_json, write_json, write_text
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import read_description
from nearkin.records import JsonObject, Record, as_dict, from_dict
from nearkin.runs.outcomes import Compression, Distillation, Expectation
from nearkin.runs.record import RunRecord
from nearkin.runs.run_folder import FORMAT_VERSION, RunFolder
from nearkin.runs.trial_log import TrialLog
from nearkin.settings.config import config_text
from nearkin.settings.request import Values

_STEP_KEYS = ("step", "before_step", "after_step")


class Results:
    """What is handed in is written to the folder, and kept. For rank 0.

    So a file is read only for what this launch did not make: on a resume, or for `nearkin report`.

    Attributes:
        settings: those in the run's config.toml. Every rank of a session has them.
    """

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.settings: Values = {}

    def start(self, record: RunRecord) -> None:
        run = self.run
        self.save_record(record)  # first, as it marks the folder as a run
        models = (run.model, run.last_model, run.best_model)
        others = (run.metrics, run.examples, run.verdict, run.warnings, run.report)
        for left_by_a_killed_run in (*models, *others):
            left_by_a_killed_run.unlink(missing_ok=True)
        self.config = config_text(self.settings)
        write_text(run.config, self.config)

    @cached_property
    def record(self) -> RunRecord:
        self.run.require_run()
        stored = read_json(self.run.record)
        check_format_version(self.run.path, stored.get("format_version"), FORMAT_VERSION)
        return from_dict(RunRecord, stored)

    def save_record(self, record: RunRecord) -> None:
        self.record = _save(self.run.record, record)

    @cached_property
    def config(self) -> str:
        return self.run.config.read_text("utf-8") if self.run.config.exists() else ""

    @cached_property
    def lines(self) -> list[JsonObject]:
        """Those of `metrics.jsonl`."""
        return _read_lines(self.run.metrics)

    def add_line(self, line: JsonObject) -> None:
        self.lines.append(line)
        _append_line(self.run.metrics, line)

    def rewind(self, step: int) -> None:
        """Drop the lines of later steps, which will be taken again."""
        self.lines = [x for x in self.lines if all(x.get(key, 0) <= step for key in _STEP_KEYS)]
        write_text(self.run.metrics, "".join(json.dumps(line) + "\n" for line in self.lines))

    def logged_after(self, step: int, kind: str) -> JsonObject | None:
        """The "validation" or "health" of a step."""
        found = (x[kind] for x in self.lines if x.get("after_step") == step and kind in x)
        return next(found, None)

    @cached_property
    def warnings(self) -> list[str]:
        return [line["warning"] for line in _read_lines(self.run.warnings)]

    def add_warning(self, text: str) -> None:
        self.warnings.append(text)
        _append_line(self.run.warnings, {"warning": text})

    @cached_property
    def kept(self) -> ModelMetadata | None:
        """Of the model that the verdict is about. Whoever saves that model sets this."""
        saved = filter(Path.exists, (self.run.validated_model, self.run.model))
        return next((read_description(path)[1] for path in saved), None)

    @cached_property
    def trials(self) -> TrialLog | None:
        return TrialLog.read(self.run)

    @cached_property
    def examples(self) -> JsonObject:
        """The pictures and scores that the report's template shows."""
        return read_json(self.run.examples) if self.run.examples.exists() else {}

    def save_examples(self, examples: JsonObject) -> None:
        self.examples = examples
        write_text(self.run.examples, json.dumps(examples))

    @cached_property
    def expected(self) -> Expectation | None:
        return _read(self.run.verdict, Expectation)

    def save_expected(self, expected: Expectation) -> None:
        self.expected = _save(self.run.verdict, expected)

    @cached_property
    def compression(self) -> Compression | None:
        return _read(self.run.compression, Compression)

    def save_compression(self, compression: Compression) -> None:
        self.compression = _save(self.run.compression, compression)

    @cached_property
    def distillation(self) -> Distillation | None:
        return _read(self.run.distillation, Distillation)

    def save_distillation(self, distillation: Distillation) -> None:
        self.distillation = _save(self.run.distillation, distillation)


def _read(path: Path, kind: type[Record]) -> Record | None:
    return from_dict(kind, read_json(path)) if path.exists() else None


def _save(path: Path, record: Record) -> Record:
    write_json(path, as_dict(record))
    return record


def _read_lines(path: Path) -> list[JsonObject]:
    """The whole lines of a JSON Lines file. A crash can leave one cut."""
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    lines = []
    for line in text.split("\n")[:-1]:
        with suppress(ValueError, TypeError):
            lines.append(dict(json.loads(line)))
    return lines


def _append_line(path: Path, line: JsonObject) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
