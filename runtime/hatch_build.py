"""Adds nearkin's source, which lies above this folder in a clone and inside it in an sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        if not (here / "src").exists():
            here = here.parent
        is_sdist = self.target_name == "sdist"
        build_data["force_include"][str(here / "src/nearkin")] = (
            "src/nearkin" if is_sdist else "nearkin"
        )
        licences = "force_include" if is_sdist else "extra_metadata"
        build_data[licences][str(here / "LICENSE")] = "LICENSE"
