"""The public interface changes only on purpose."""

import ast
import inspect

import tf_databuf as tdb
from tests.released.interface import LISTING, listing


def test_the_interface_is_the_listed_one():
    remedy = "If it only adds, run `python -m tests.released.interface` and commit the listing."
    assert listing() == LISTING.read_text(encoding="utf-8"), remedy


def test_type_checkers_see_the_names_that_are_loaded_lazily():
    (branch,) = (node for node in ast.parse(inspect.getsource(tdb)).body if type(node) is ast.If)
    assert ast.unparse(branch.test) == "TYPE_CHECKING"
    # A type checker takes an import for an export only in the form `import name as name`.
    assert all(alias.asname == alias.name for line in branch.body for alias in line.names)
    seen = {}
    exec(ast.unparse(branch.body), {}, seen)
    assert seen == {name: getattr(tdb, name) for name in tdb.__all__}
