"""Usage: records_fuzzer.py SCRATCH [ARGUMENT OF libFuzzer…], with cli/hub on Python's path."""

import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["records_csv", "records_fields", "records_files", "records_json"]
):
    from records_target import read_records

# Python warns of odd escapes in the cells that it parses as literals.
warnings.simplefilter("ignore")
scratch = Path(sys.argv.pop(1))
atheris.Setup(sys.argv, lambda data: read_records(data, scratch))
atheris.Fuzz()
