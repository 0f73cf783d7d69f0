core_sources += files(
  'activation_offload.cpp',
  'backward_work.cpp',
  'chunk_runner.cpp',
  'executor.cpp',
  'forward_work.cpp',
  'layer_work.cpp',
  'link.cpp',
  'micro_batch.cpp',
  'micro_batch_tensors.cpp',
  'run_totals.cpp',
  'update_work.cpp',
  'work.cpp',
)
