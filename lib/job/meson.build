# It reaches an engine through `Trainer`, so it needs nothing of the core.
job = declare_dependency(
  link_with: static_library(
    'job',
    files(
      'carry_over.cpp',
      'checkpoints.cpp',
      'entries.cpp',
      'first_blob.cpp',
      'history.cpp',
      'identity.cpp',
      'job.cpp',
      'output.cpp',
      'position.cpp',
      'record.cpp',
      'reports.cpp',
      'settings.cpp',
      'superseded.cpp',
    ),
    dependencies: [foundation, json],
  ),
  dependencies: foundation,
)
