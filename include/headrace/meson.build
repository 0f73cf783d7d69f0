# The table is made from the description that scripts/generate-abi keeps, so a build parses no C.
from_abi_description = {
  'input': files('../../capi/abi.json'),
  'command': [find_program('python3'), '-B', '-m', 'abi.table', '@INPUT@', '@OUTPUT@'],
  'env': {'PYTHONPATH': meson.project_source_root() / 'scripts'},
  'depend_files': files('../../scripts/abi/description.py', '../../scripts/abi/table.py'),
}

api_table_header = custom_target(
  output: 'api_table.h',
  install: true,
  install_dir: get_option('includedir') / 'headrace',
  kwargs: from_abi_description,
)
