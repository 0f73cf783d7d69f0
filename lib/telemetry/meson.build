cpp.has_header('protozero/pbf_writer.hpp', required: true)

core_dependencies += json
core_sources += files(
  'csv_monitor.cpp',
  'log_lines.cpp',
  'metrics.cpp',
  'monitor.cpp',
  'ownership.cpp',
  'shared_clock.cpp',
  'telemetry.cpp',
  'tensorboard_monitor.cpp',
  'timers.cpp',
  'trace.cpp',
)
