"""Build hook: puts into the wheel what does not lie inside the packages."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # an editable install reads config/ where it is
            build_data["force_include"]["config/default.toml"] = "gateway/settings/default.toml"
