core_sources += files(
  'boundary.cpp',
  'learning_rate.cpp',
  'loss_book.cpp',
  'loss_scale.cpp',
  'optimizer.cpp',
  'readback.cpp',
  'step_counter.cpp',
  'window_totals.cpp',
)
