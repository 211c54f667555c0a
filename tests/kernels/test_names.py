"""Sources are compiled together, where a private name of one could hide that of another."""

import re
from collections import defaultdict

from tests.kernels.programs import ROOT

PRIVATE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# What a line without indentation declares: a type, or else a function or a constant.
DECLARED = re.compile(
    r"^(?:(?:class|struct|enum(?: class)?) (\w+)"
    r"|(?!using|template|namespace)\w[^=(\n]* (\w+)(?:\(|\[| =))",
    re.MULTILINE,
)


def names_in(text):
    return {kind or value for kind, value in DECLARED.findall(text)}


def test_the_patterns_find_what_a_source_keeps_to_itself():
    text = "namespace {\nstruct A {\n  int B();\n};\nint C(int d);\nconstexpr int kE = 1;\n"
    (private,) = PRIVATE.findall(text + "}  // namespace\nint F();\n")
    assert names_in(private) == {"A", "C", "kE"}


def test_no_two_files_of_a_unit_declare_one_name():
    private, public = defaultdict(set), defaultdict(set)
    for path in ROOT.glob("kernels/**/*.cc"):
        for name in names_in("".join(PRIVATE.findall(path.read_text()))):
            private[path.is_relative_to(ROOT / "kernels/core"), name].add(path.name)
    for path in ROOT.glob("kernels/**/*.h"):
        for name in names_in(path.read_text()):
            public[False, name].add(path.name)
            if path.is_relative_to(ROOT / "kernels/core"):
                public[True, name].add(path.name)
    files = {key: sorted(private[key] | public[key]) for key in private}
    assert {name: each for (_, name), each in files.items() if len(each) > 1} == {}
