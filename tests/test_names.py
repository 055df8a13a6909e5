"""A name means one thing."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def type_names(source):
    """Of the module's classes and aliases. A single letter is a type variable."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            name = getattr(target, "id", "")
            if name[:1].isupper() and not name.isupper():
                yield name


def test_no_two_modules_define_a_type_of_one_name():
    homes = defaultdict(list)
    for path in [*ROOT.glob("gateway/**/*.py"), *ROOT.glob("adapters/**/*.py")]:
        for name in type_names(path.read_text()):
            homes[name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert len(homes) > 200
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
