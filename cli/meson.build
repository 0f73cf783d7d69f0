# From the installed command's folder to the libraries', so that the prefix can move.
to_prefix = []
foreach part : get_option('bindir').split('/')
  to_prefix += '..'
endforeach

subdir('launch')
subdir('report')
subdir('resume')

# The benchmark's hosts use these wrappers too.
abi_wrappers = declare_dependency(
  link_with: static_library('abi-wrappers', 'abi.cpp', dependencies: [foundation, headrace]),
  dependencies: [foundation, headrace, headrace_models],
)

command = executable(
  'headrace',
  files(
    'checkpoints.cpp',
    'failure.cpp',
    'interruption.cpp',
    'job.cpp',
    'job_input.cpp',
    'job_plan.cpp',
    'loader.cpp',
    'machine.cpp',
    'main.cpp',
    'output.cpp',
    'plan_command.cpp',
    'plan_flags.cpp',
    'progress.cpp',
    'rank.cpp',
    'records.cpp',
    'superseded.cpp',
    'terminal.cpp',
    'train.cpp',
    'weight_trial.cpp',
  ),
  launch_sources,
  report_sources,
  resume_sources,
  dependencies: [abi_wrappers, json, dependency('CLI11', include_type: 'system')],
  install: true,
  install_rpath: '$ORIGIN' / '/'.join(to_prefix) / get_option('libdir'),
)
