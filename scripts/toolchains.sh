# shellcheck shell=bash
# Sourced from the root. Selects the toolchains that scripts/install-toolchains has installed, if any.

toolchains=$PWD/build-toolchains

if [[ -d $toolchains/bin ]]; then
  export PATH=$toolchains/bin:$PATH
fi
if [[ -x $toolchains/bin/torchrun ]]; then
  export HEADRACE_TEST_PYTHON=${HEADRACE_TEST_PYTHON:-$toolchains/python/bin/python}
  # `transformers` imports DeepSpeed, which would otherwise print its guess among a test's output.
  export DS_ACCELERATOR=${DS_ACCELERATOR:-cpu}
fi
