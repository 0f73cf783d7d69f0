# Catch2 3 brings its own main; for version 2 we compile one.
catch2 = dependency('catch2-with-main', required: false, include_type: 'system')
if not catch2.found()
  catch2 = declare_dependency(
    link_with: static_library(
      'catch2-main',
      'support/catch_main.cpp',
      dependencies: dependency('catch2', include_type: 'system'),
      override_options: ['optimization=0', 'b_sanitize=none'],
    ),
    dependencies: dependency('catch2', include_type: 'system'),
  )
endif

testing = declare_dependency(
  dependencies: [catch2, foundation],
  include_directories: include_directories('.'),
)

# Optimizing Catch2's macros takes far longer than running them.
test_options = ['optimization=0']

subdir('base')
subdir('config')
subdir('schedule')
subdir('transport')
subdir('engine')
subdir('simulation')
subdir('fuzz')
subdir('models')
subdir('dataset')
subdir('command')
subdir('network')
subdir('installed')
subdir('repository')
subdir('frozen')

if has_cuda
  subdir('cuda')
endif
