launch_sources = files(
  'failure.cpp',
  'freeze_detector.cpp',
  'launcher.cpp',
  'members.cpp',
  'process.cpp',
  'signals.cpp',
  'stragglers.cpp',
  'supervisor.cpp',
)
