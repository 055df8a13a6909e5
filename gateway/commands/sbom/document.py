"""Puts the document together, in CycloneDX 1.6."""

import platform
import uuid
from datetime import UTC, datetime
from typing import Any

from gateway import __version__
from gateway.commands.sbom.assets import asset_components
from gateway.commands.sbom.licences import licences
from gateway.commands.sbom.packages import (
    PROGRAM,
    installed,
    markdown_component,
    needs_of,
    package_component,
)
from gateway.settings import Settings


def make_sbom(settings: Settings) -> dict[str, Any]:
    packages, assets = installed(), asset_components(settings)
    needs = needs_of(packages)
    libraries = [
        package_component(name, package, is_needed=name in needs)
        for name, package in packages.items()
        if name != PROGRAM
    ]
    python = {
        "type": "platform",
        "bom-ref": "python:interpreter",
        "name": platform.python_implementation(),
        "version": platform.python_version(),
    }
    carried = markdown_component()
    upstreams = [
        {"bom-ref": f"upstream:{model.name}", "name": model.name, "endpoints": model.upstream}
        for model in settings.models
        if model.upstream
    ]
    others = {str(each["bom-ref"]) for each in (python, carried, *assets, *upstreams)}
    needs[PROGRAM] = needs.get(PROGRAM, set()) | others
    program = {"type": "application", "name": PROGRAM, "version": __version__}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            "tools": {"components": [program]},
            "component": program | {"bom-ref": PROGRAM, "licenses": licences(["Apache-2.0"])},
        },
        "components": [*assets, python, carried, *libraries],
        "services": upstreams,
        "dependencies": [{"ref": name, "dependsOn": sorted(needs[name])} for name in sorted(needs)],
    }
