launch_sources = files(
  'freeze_detector.cpp',
  'launcher.cpp',
  'members.cpp',
  'process.cpp',
  'signals.cpp',
  'stragglers.cpp',
  'supervisor.cpp',
)
