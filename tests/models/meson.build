# The formulas run many times for each finite difference, so they keep their optimization.
model_checks = static_library('model-checks', 'chain.cpp', 'formulas.cpp', dependencies: [testing, layers])

test(
  'layers',
  executable(
    'layers-test',
    files(
      'files_test.cpp',
      'layers_test.cpp',
      'llama_test.cpp',
      'measure_test.cpp',
      'products_test.cpp',
      'quantized_test.cpp',
      'threads_test.cpp',
    ),
    link_with: model_checks,
    dependencies: [testing, layers],
    override_options: test_options,
  ),
  suite: ['threaded', 'arithmetic'],
  timeout: 120,
)

test(
  'models',
  executable(
    'models-test',
    files('fine_tuning_test.cpp', 'interface_test.cpp', 'job.cpp'),
    dependencies: [testing, headrace_models],
    override_options: test_options,
  ),
  suite: 'threaded',
  timeout: 120,
)
