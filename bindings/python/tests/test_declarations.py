"""The package fits the libraries that it loads."""

import re

import headrace
from headrace import _abi, _raw
from support import BINDING, Test


class DeclarationsTest(Test):
    def test_every_function_binds(self):
        for name in _raw.FUNCTIONS:
            self.assertTrue(callable(getattr(_abi.abi, name)))

    def test_only_declared_functions_are_called(self):
        source = "".join(path.read_text() for path in (BINDING / "src").rglob("*.py"))
        called = set(re.findall(r"\babi\.(\w+)", source))
        self.assertIn("engine_next", called)
        self.assertEqual(called - set(_raw.FUNCTIONS), set())

    def test_the_version_is_the_packages(self):
        project = (BINDING / "pyproject.toml").read_text()
        self.assertIn(f'\nversion = "{headrace.version()}"\n', project)
