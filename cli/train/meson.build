train_sources = files(
  'config_entries.cpp',
  'job_input.cpp',
  'job_plan.cpp',
  'loader.cpp',
  'progress.cpp',
  'rank.cpp',
  'run_job.cpp',
  'train.cpp',
  'weight_trial.cpp',
)
