// One unit, since nvcc takes seconds to start on each.
#include "models/cuda/kernels/blocked_attention.cuh"
#include "models/cuda/kernels/fused_attention.cuh"
#include "models/cuda/kernels/loss.cuh"
#include "models/cuda/kernels/norm.cuh"
#include "models/cuda/kernels/pointwise.cuh"
#include "models/cuda/kernels/sums.cuh"
