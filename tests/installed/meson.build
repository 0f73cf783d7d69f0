reloading_host = executable(
  'reloading-host',
  'reloading_host.c',
  line_model,
  include_directories: private_include,
  dependencies: dlopen_host,
)

foreach name : ['dlopen', 'embedding', 'finding']
  test(
    'installed-' + name,
    python,
    args: ['-B', '-m', 'unittest', '-v', 'test_' + name],
    depends: [runnable, dlopen_sample, reloading_host],
    env: {'HEADRACE_BUILD': meson.project_build_root()},
    workdir: meson.current_source_dir(),
    suite: 'installed',
    timeout: 300,
  )
endforeach
