"""Build hook: compiles the optional C core, and adds the default config to the wheel."""

import platform
import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The core is loaded by ctypes, so it suits any Python. It calls only a few old libc functions.
TAG = "py3-none-manylinux_2_28_x86_64"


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
            if any(path.suffix == ".so" for path in made):
                is_glibc = platform.libc_ver()[0] == "glibc"
                build_data |= {
                    "pure_python": False,
                    "tag": TAG if is_glibc else "py3-none-linux_x86_64",
                }
        for note in (path for path in made if path.suffix != ".so"):
            self.app.display_warning(f"The fused runner's C core was not built: {note.read_text()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch)
