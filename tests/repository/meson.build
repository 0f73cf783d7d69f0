# These look at the sources and at what was built, so the sanitizers' builds leave them out.
foreach name : [
  'description',
  'go_module',
  'headers',
  'includes',
  'libraries',
  'names',
  'pages',
  'reference',
  'tally',
  'wrappers',
]
  test(
    name,
    find_program('python3'),
    args: ['-B', files('test_@0@.py'.format(name))],
    env: {'HEADRACE_BUILD': meson.project_build_root()},
    suite: 'repository',
    timeout: 120,
  )
endforeach
