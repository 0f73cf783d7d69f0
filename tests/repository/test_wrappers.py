"""Each binding's safe layer uses every function and constant of the ABI, or says why not."""

import json
import re
import unittest

from project import ROOT

DECLARATIONS = json.loads((ROOT / "capi" / "abi.json").read_text("utf-8"))["declarations"]
NAMES = {each["name"] for each in DECLARATIONS if each["kind"] in ("function", "constant")}

# A binding has these loops in its own language, so that no exception or panic has a C frame to
# cross. Only their callbacks would make an error.
CALLBACK_FORMS = {"headrace_engine_train", "headrace_engine_evaluate", "headrace_error_new"}
# A binding that looks symbols up, or links them, needs no table.
TABLE = {"headrace_get_api", "HEADRACE_API_VERSION"}
# It is headrace_dataset_open_as with no format.
SHORT_FORMS = {"headrace_dataset_open"}
# A binding's own tensors also know strides and devices, or check a slice's length.
TENSOR_HELPERS = {"headrace_tensor_wrap", "headrace_tensor_elements"}


def code(comment: str, *patterns: str) -> str:
    """The files of bindings/ that match, without their comments."""
    paths = [path for pattern in patterns for path in (ROOT / "bindings").glob(pattern)]
    return re.sub(f"{comment}.*", "", "".join(path.read_text("utf-8") for path in paths))


class WrappersTest(unittest.TestCase):
    def assert_wraps_all(self, safe_layer: str, but: set[str]) -> None:
        unused = NAMES - set(re.findall(r"\w+", safe_layer))
        self.assertEqual(sorted(unused - but), [], "These are not wrapped")
        self.assertEqual(sorted(but - unused), [], "These need no exception")

    def test_go(self) -> None:
        safe_layer = code("//", "go/headrace/*.go", "go/models/*.go", "go/internal/abi/*.go")
        # A stage returns a Go error, and no Go code is called from C.
        self.assert_wraps_all(safe_layer, but={"headrace_error_new"})

    def test_julia(self) -> None:
        safe_layer = code("#", "julia/src/*.jl")
        self.assert_wraps_all(safe_layer, but=CALLBACK_FORMS | TABLE | SHORT_FORMS | TENSOR_HELPERS)

    def test_python(self) -> None:
        package = "python/src/headrace"
        all_but_raw = code("#", f"{package}/[!_]*.py", f"{package}/_abi.py")
        safe_layer = re.sub(r"\babi\.", "headrace_", all_but_raw)
        self.assert_wraps_all(safe_layer, but=CALLBACK_FORMS | SHORT_FORMS)

    def test_rust(self) -> None:
        safe_layer = code("//", "rust/src/**/*.rs")
        in_rust = {"HEADRACE_OK", "headrace_tensor_dtype"}  # `Ok`, and `Tensor::dtype`
        self.assert_wraps_all(safe_layer, but=CALLBACK_FORMS | TABLE | TENSOR_HELPERS | in_rust)


if __name__ == "__main__":
    unittest.main()
