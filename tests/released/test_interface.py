"""The public interface changes only on purpose."""

import ast
import inspect
import re

import pytest

import tf_databuf as tdb
from tests.released.interface import LISTING, RELEASED, listing


def test_the_interface_is_the_listed_one():
    remedy = "If it only adds, run `python -m tests.released.interface` and commit the listing."
    assert listing() == LISTING.read_text(encoding="utf-8"), remedy


def entries(path):
    """The lines of a listing, by the names of their heading and of themselves."""
    found = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        name = re.split(r"\(|:| =", line)[0]
        if not line.startswith(" "):
            heading = name
        found[heading, name] = line
    return found


@pytest.mark.parametrize("release", RELEASED)
def test_a_released_interface_has_only_grown(release):
    released, present = entries(RELEASED[release]), entries(LISTING)
    for key, line in released.items():
        # New arguments stand last, or just before `**keywords`.
        start, end = re.fullmatch(r"(.*?)((?:, \*\*\w+)?\))?", line).groups("")
        optional_arguments = r"(, \*|, \w+=[^,]+)*" if end else ""
        assert re.fullmatch(re.escape(start) + optional_arguments + re.escape(end), present[key])
    for (heading, name), line in present.items():
        if heading.startswith("Databuf") and (heading, heading) in released:
            assert (heading, name) in released or re.match(r"    attr .* = ", line)


def test_type_checkers_see_the_names_that_are_loaded_lazily():
    (branch,) = (node for node in ast.parse(inspect.getsource(tdb)).body if type(node) is ast.If)
    assert ast.unparse(branch.test) == "TYPE_CHECKING"
    # A type checker takes an import for an export only in the form `import name as name`.
    assert all(alias.asname == alias.name for line in branch.body for alias in line.names)
    seen = {}
    exec(ast.unparse(branch.body), {}, seen)
    assert seen == {name: getattr(tdb, name) for name in tdb.__all__}
