"""The package keeps up with the headers."""

import os
import re
import runpy
from pathlib import Path

import headrace
from headrace import _abi, engine, errors, graph, plan, tensor, work
from support import BINDING, Test

HEADERS = Path(os.environ["HEADRACE_PREFIX"]) / "include" / "headrace"

# Engine.train and Engine.evaluate are these loops in Python, which lets Ctrl-C and exceptions
# through. Only their callbacks would make an error.
CALLBACK_FORMS = {"engine_train", "engine_evaluate", "error_new"}
# It is dataset_open_as with no format.
SHORT_FORMS = {"dataset_open"}

ERROR_NAMES = {
    "DeadlineError": "TIMEOUT",
    "OutOfMemoryError": "MEMORY",
    "GradientOverflowError": "OVERFLOW",
}


class DeclarationsTest(Test):
    def test_signatures_are_the_headers(self):
        declare = runpy.run_path(str(BINDING / "declare.py"))
        expected = declare["declarations"](HEADERS).splitlines()
        self.assertEqual(declare["DECLARATIONS"].read_text().splitlines(), expected)

    def test_every_function_is_declared_and_binds(self):
        text = "".join(header.read_text() for header in HEADERS.glob("*.h"))
        code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        self.assertEqual(set(re.findall(r"\bheadrace_(\w+)\(", code)), set(_abi.DECLARATIONS))
        for name in _abi.DECLARATIONS:
            self.assertTrue(callable(getattr(_abi.abi, name)))

    def test_every_function_is_wrapped(self):
        source = "".join(path.read_text() for path in (BINDING / "src/headrace").glob("*.py"))
        used = set(re.findall(r"\b(?:abi\.|releasing\.headrace_)(\w+)", source))
        self.assertEqual(used, set(_abi.DECLARATIONS) - CALLBACK_FORMS - SHORT_FORMS)

    def test_constants_are_the_headers(self):
        text = "".join(header.read_text() for header in HEADERS.glob("*.h"))
        found = re.findall(r"\bHEADRACE_(\w+) = (\w+)", text)
        own = {
            "OK": 0,
            "API_VERSION": _abi.API_VERSION,
            "MAX_DIMENSIONS": tensor.MAX_DIMENSIONS,
            "OUTPUT_DIFFERENTIABLE": work.OUTPUT_DIFFERENTIABLE,
            "DRAW_COLOR": plan.DRAW_COLOR,
        }
        for prefix, members in {
            "BOUNDARY": headrace.Boundary,
            "DTYPE": headrace.DType,
            "LOAD": engine.LoadFlag,
            "METRIC": headrace.Combination,
            "PARAMETER": graph.ParameterFlag,
            "RUN": headrace.RunFlag,
            "WORK": headrace.WorkKind,
        }.items():
            own |= {f"{prefix}_{n}": v for n, v in members.__members__.items() if n != "NONE"}
        for code, kind in errors.BY_CODE.items():
            name = ERROR_NAMES.get(kind.__name__, kind.__name__.removesuffix("Error").upper())
            own[f"ERROR_{name}"] = code
        self.assertEqual(own, {name: int(value, 0) for name, value in found})

    def test_the_version_is_the_packages(self):
        project = (BINDING / "pyproject.toml").read_text()
        self.assertIn(f'\nversion = "{headrace.version()}"\n', project)
