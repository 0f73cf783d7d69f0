core_sources += files(
  'assignment.cpp',
  'blueprint.cpp',
  'graph.cpp',
  'routing.cpp',
)
