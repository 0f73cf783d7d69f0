core_sources += files(
  'active_keys.cpp',
  'config.cpp',
  'hjson.cpp',
  'inactive_keys.cpp',
  'keys.cpp',
  'notices.cpp',
  'resolve.cpp',
  'scanner.cpp',
  'text.cpp',
  'value.cpp',
)
core_dependencies += json
