launch_sources = files('launcher.cpp', 'process.cpp')
