// One unit, since nvcc takes seconds to start on each.
#include "models/kernels/cuda/device/blocked_attention.cuh"
#include "models/kernels/cuda/device/fused_attention.cuh"
#include "models/kernels/cuda/device/loss.cuh"
#include "models/kernels/cuda/device/norm.cuh"
#include "models/kernels/cuda/device/pointwise.cuh"
#include "models/kernels/cuda/device/sums.cuh"
