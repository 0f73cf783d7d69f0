core_sources += files(
  'assignment.cpp',
  'blueprint.cpp',
  'graph.cpp',
  'job_forecast.cpp',
  'job_options.cpp',
  'refusal.cpp',
  'room.cpp',
  'routing.cpp',
  'step_overhead.cpp',
)
