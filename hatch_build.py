"""Build hook: compiles the optional C core, and adds the default config to the wheel."""

import platform
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The core is loaded by ctypes, so it suits any Python. It calls only a few old libc functions.
GLIBC_PLATFORM = f"manylinux_2_28_{platform.machine()}"


def wheel_platform() -> str:
    if sys.platform == "darwin":  # the compiler builds for the system that it runs on
        return f"macosx_{platform.mac_ver()[0].partition('.')[0]}_0_{platform.machine()}"
    return GLIBC_PLATFORM if platform.libc_ver()[0] == "glibc" else f"linux_{platform.machine()}"


class Hook(BuildHookInterface[Any]):
    scratch: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        fused = Path(self.root, "adapters", "runners", "fused")
        build_all = runpy.run_path(str(fused / "build.py"))["build_all"]
        if version == "editable":  # the core is built in place, and config/ is read where it is
            made = build_all(fused)
        else:
            self.scratch = Path(tempfile.mkdtemp())
            made = build_all(self.scratch)
            included = build_data["force_include"]
            included["config/default.toml"] = "gateway/settings/default.toml"
            included |= {str(path): f"adapters/runners/fused/{path.name}" for path in made}
            if any(path.suffix != ".txt" for path in made):
                build_data |= {"pure_python": False, "tag": f"py3-none-{wheel_platform()}"}
        for note in (path for path in made if path.suffix == ".txt"):
            self.app.display_warning(f"The fused runner's C core was not built: {note.read_text()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch)
