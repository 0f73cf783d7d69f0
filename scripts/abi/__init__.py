"""The one description of the C ABI, and all that is generated from it.

`parser` reads the public headers into a `description`, which is kept in capi/abi.json. `table`,
`reference`, `python`, `rust` and `julia` each write one product. Go needs none, since cgo reads the
headers itself. Only `parser` needs pycparser, so a build does not.
"""
