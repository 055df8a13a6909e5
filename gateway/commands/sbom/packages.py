"""The packages of this environment, and which of them need which."""

import re
from collections import defaultdict
from importlib.metadata import Distribution, distributions
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gateway.commands.sbom.licences import licences

PROGRAM = "inhouse-gateway"
MAX_LICENCE_NAME = 100  # some packages put their licence's whole text in that field


def installed() -> dict[str, Distribution]:
    """By their canonical names. Of two with one name, Python imports the first."""
    found: dict[str, Distribution] = {}
    for each in distributions():
        if name := _field(each, "Name"):
            found.setdefault(canonicalize_name(name), each)
    return dict(sorted(found.items()))


def needs_of(packages: dict[str, Distribution]) -> dict[str, set[str]]:
    """What the program needs of these, and what those need in turn."""
    needs: defaultdict[str, set[str]] = defaultdict(set)
    waiting, seen = [(PROGRAM, "")], set()  # each a package, and one of its extras
    while waiting:
        name, extra = waiting.pop()
        if (name, extra) in seen or name not in packages:
            continue
        seen.add((name, extra))
        own = needs[name]
        for requirement in map(Requirement, packages[name].requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                needed = canonicalize_name(requirement.name)
                own |= {needed} & packages.keys() - {name}
                waiting += [(needed, each) for each in ("", *requirement.extras)]
    return dict(needs)


def package_component(name: str, package: Distribution, is_needed: bool) -> dict[str, Any]:
    return {
        "type": "library",
        "bom-ref": name,
        "name": name,
        "version": package.version,
        "scope": "required" if is_needed else "optional",
        "purl": f"pkg:pypi/{name}@{quote(package.version)}",
        "licenses": licences(_licence_names(package)),
    }


def markdown_component() -> dict[str, Any]:
    """The page carries it. Its first lines name its version."""
    source = (files("gateway.api.page") / "static" / "marked.js").read_text("utf-8")
    [version] = re.findall(r"\* marked v(\S+)", source)
    return {
        "type": "library",
        "bom-ref": "npm:marked",
        "name": "marked",
        "version": version,
        "scope": "required",
        "purl": f"pkg:npm/marked@{version}",
        "licenses": licences(["MIT"]),
    }


def _field(package: Distribution, name: str) -> str:
    return "".join(package.metadata.get_all(name, [])[:1]).strip()


def _licence_names(package: Distribution) -> list[str]:
    """Packages state theirs in one of three fields. The most exact that is there counts."""
    if expression := _field(package, "License-Expression"):
        return [expression]
    stated = _field(package, "License")
    if stated not in ("", "UNKNOWN") and len(stated) <= MAX_LICENCE_NAME and "\n" not in stated:
        return [stated]
    classifiers = (
        each for each in package.metadata.get_all("Classifier", []) if each.startswith("License")
    )
    named = [each.rpartition(" :: ")[2] for each in classifiers]
    return named or [
        line[:MAX_LICENCE_NAME] for line in stated.splitlines()[:1] if line != "UNKNOWN"
    ]
