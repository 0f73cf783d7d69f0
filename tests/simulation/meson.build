# A soak spends most of its time here, so unlike other test code this is optimized.
simulator = static_library(
  'simulator',
  files(
    '../engine/harness/abi.cpp',
    '../engine/harness/job.cpp',
    '../engine/harness/model.cpp',
    '../engine/harness/rank.cpp',
    'network.cpp',
    'random_job.cpp',
    'shortage.cpp',
    'timeline.cpp',
  ),
  dependencies: [testing, core, headrace],
  # Some files see the harness's Tensor and Work, and others the library's.
  override_options: ['unity=off'],
)

# Each file's cases have its name as their tag.
simulation_parts = ['balance', 'jobs', 'moves', 'probes', 'shortage', 'timers', 'travel', 'travel_deaths']

simulation_sources = []
foreach part : simulation_parts
  simulation_sources += files(part + '_test.cpp')
endforeach

# It exports its own operator new and file functions to the libraries that it loads.
simulation_test = executable(
  'simulation-test',
  simulation_sources,
  link_whole: simulator,
  dependencies: [testing, core, headrace, cpp.find_library('dl', required: false)],
  export_dynamic: true,
  override_options: test_options,
)

# Thousands of trials write checkpoints, which a disk makes several times slower.
in_memory = import('fs').is_dir('/dev/shm') ? {'TMPDIR': '/dev/shm'} : {}

foreach part : simulation_parts
  test(
    'simulation-' + part,
    simulation_test,
    args: '[@0@]'.format(part),
    env: in_memory,
    suite: 'sweeps',
    timeout: 300,
  )
endforeach
