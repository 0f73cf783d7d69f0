test(
  'base',
  executable(
    'base-test',
    files('advice_test.cpp', 'exact_sum_test.cpp', 'foundation_test.cpp', 'task_test.cpp'),
    dependencies: testing,
    override_options: test_options,
  ),
  suite: 'threaded',
)
