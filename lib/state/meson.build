core_sources += files(
  'buckets.cpp',
  'gradients.cpp',
  'optimizer_state.cpp',
  'reducer.cpp',
  'row_exchange.cpp',
  'saved_parameters.cpp',
  'sharding.cpp',
  'sparse_rows.cpp',
  'soundness.cpp',
  'store.cpp',
  'tied_sum.cpp',
  'weights.cpp',
)
