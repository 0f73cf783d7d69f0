foundation_sources += files(
  'allocation.cpp',
  'buffer_pool.cpp',
  'dtype.cpp',
  'host_memory.cpp',
  'layout.cpp',
  'safetensors.cpp',
  'safetensors_header.cpp',
  'scalar.cpp',
  'view.cpp',
)
