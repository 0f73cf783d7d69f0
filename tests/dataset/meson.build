test(
  'dataset',
  executable(
    'dataset-test',
    files('changes_test.cpp', 'dataset_test.cpp', 'formats_test.cpp', 'records_test.cpp'),
    dependencies: [testing, layers, headrace_models],
    override_options: test_options,
  ),
)

test(
  'command-data',
  find_program('python3'),
  args: ['-m', 'unittest', 'test_data'],
  depends: runnable,
  env: {'HEADRACE': command.full_path(), 'PYTHONDONTWRITEBYTECODE': '1'},
  workdir: meson.current_source_dir() / '..' / 'command',
  suite: 'command',
  timeout: 600,
)

# It goes on in the Python that HEADRACE_TEST_PYTHON names, which cannot load a sanitized library.
if get_option('b_sanitize') == 'none'
  test(
    'tokenizing',
    find_program('python3'),
    args: files('tokenizing/run.py'),
    depends: libheadrace_models,
    env: {'HEADRACE_MODELS': libheadrace_models.full_path(), 'PYTHONDONTWRITEBYTECODE': '1'},
    timeout: 600,
  )
endif
