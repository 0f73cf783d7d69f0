#include "network.h"

#include <math.h>
#include <string.h>

const int widths[LAYERS + 1] = {INPUTS, WIDEST, WIDEST, 5, OUTPUTS};

const char* const reference_config =
    "{train_batch_size: 4, train_micro_batch_size_per_gpu: 1, gradient_clipping: 0.5,"
    " optimizer: {params: {weight_decay: 0.1}},"
    " scheduler: {type: WarmupLR, params: {warmup_type: linear, warmup_num_steps: 10,"
    "                                      warmup_min_lr: 0.01, warmup_max_lr: 0.03}},"
    " fp16: {enabled: true, initial_scale_power: 8, loss_scale_window: 3, hysteresis: 2}}";

float initial_weight(int layer, int index) {
  return (float)(((index * 37 + layer * 11) % 61) - 30) / 128;
}

void make_sample(int64_t sample, float* input, float* target) {
  for (int index = 0; index < INPUTS; ++index) {
    input[index] = (float)(((sample * (index + 2) + index) % 13) - 6) / 4;
  }
  target[0] = (input[0] - input[1]) / 4;
  target[1] = (input[2] + 1) / 4;
}

float from_bf16(uint16_t bits) {
  const uint32_t wide = (uint32_t)bits << 16;
  float value = 0;
  memcpy(&value, &wide, sizeof value);
  return value;
}

/* Rounds to the nearest, and a tie to even. */
uint16_t to_bf16(float value) {
  uint32_t wide = 0;
  memcpy(&wide, &value, sizeof wide);
  return (uint16_t)((wide + 0x7fff + ((wide >> 16) & 1)) >> 16);
}

void layer_forward(int layer, const float* matrix, const uint16_t* bias, const float* input,
                   float* output) {
  for (int row = 0; row < widths[layer + 1]; ++row) {
    double sum = from_bf16(bias[row]);
    for (int column = 0; column < widths[layer]; ++column) {
      sum += (double)matrix[(row * widths[layer]) + column] * input[column];
    }
    output[row] = (float)tanh(sum);
  }
}

void layer_backward(int layer, const float* matrix, const float* output,
                    const float* output_gradient, float* inner_gradient, float* input_gradient) {
  memset(input_gradient, 0, widths[layer] * sizeof(float));
  for (int row = 0; row < widths[layer + 1]; ++row) {
    inner_gradient[row] = output_gradient[row] * (1 - (output[row] * output[row]));
    for (int column = 0; column < widths[layer]; ++column) {
      input_gradient[column] += inner_gradient[row] * matrix[(row * widths[layer]) + column];
    }
  }
}

void add_matrix_gradient(int layer, const float* input, const float* inner_gradient, float* sum) {
  for (int row = 0; row < widths[layer + 1]; ++row) {
    for (int column = 0; column < widths[layer]; ++column) {
      sum[(row * widths[layer]) + column] += inner_gradient[row] * input[column];
    }
  }
}

double squared_error(const float* output, const float* target, double factor, float* gradient) {
  double sum = 0;
  for (int index = 0; index < OUTPUTS; ++index) {
    const double miss = output[index] - target[index];
    sum += miss * miss;
    gradient[index] = (float)(2 * miss * factor);
  }
  return sum;
}

void reference_begin(Reference* reference, Rule rule) {
  memset(reference, 0, sizeof *reference);
  reference->rule = rule;
  reference->loss_scale = 256;
  reference->hysteresis = 2;
  for (int layer = 0; layer < LAYERS; ++layer) {
    for (int index = 0; index < widths[layer] * widths[layer + 1]; ++index) {
      reference->weights[layer][index] = initial_weight(layer, index);
    }
  }
}

/* Fills in every layer's input and the gradient of the mean loss, and returns the squared error. */
static double forward_sample(const Reference* reference, int64_t sample,
                             float values[LAYERS + 1][WIDEST], float* gradient) {
  float target[OUTPUTS];
  make_sample(sample, values[0], target);
  for (int layer = 0; layer < LAYERS; ++layer) {
    uint16_t bias[WIDEST];
    for (int index = 0; index < WIDEST; ++index) {
      bias[index] = to_bf16(reference->weights[layer][MATRIX_ROOM + index]);
    }
    layer_forward(layer, reference->weights[layer], bias, values[layer], values[layer + 1]);
  }
  return squared_error(values[LAYERS], target, 1.0 / SAMPLES_A_STEP, gradient);
}

double reference_predict(const Reference* reference, int64_t sample, float* prediction) {
  float values[LAYERS + 1][WIDEST];
  float gradient[WIDEST];
  const double error = forward_sample(reference, sample, values, gradient);
  memcpy(prediction, values[LAYERS], OUTPUTS * sizeof(float));
  return error;
}

static double add_sample(const Reference* reference, int64_t sample,
                         float sums[LAYERS][LAYER_ROOM]) {
  float values[LAYERS + 1][WIDEST];
  float gradients[LAYERS + 1][WIDEST];
  const double error = forward_sample(reference, sample, values, gradients[LAYERS]);
  for (int layer = LAYERS - 1; layer >= 0; --layer) {
    float inner[WIDEST];
    layer_backward(layer, reference->weights[layer], values[layer + 1], gradients[layer + 1], inner,
                   gradients[layer]);
    add_matrix_gradient(layer, values[layer], inner, sums[layer]);
    for (int index = 0; index < widths[layer + 1]; ++index) {
      sums[layer][MATRIX_ROOM + index] += inner[index];
    }
  }
  return error;
}

static void update_element(Reference* reference, int layer, int index, double gradient,
                           double rate) {
  const double weight = reference->weights[layer][index];
  double* first = &reference->first_moments[layer][index];
  double* second = &reference->second_moments[layer][index];
  double direction = 0;
  if (reference->rule == MOMENTUM) {
    *first = (0.9 * *first) + gradient + (0.1 * weight);
    direction = *first;
  } else {
    *first = (0.8 * *first) + (0.2 * gradient);
    *second = (0.9 * *second) + (0.1 * gradient * gradient);
    const double mean = *first / (1 - pow(0.8, reference->updates));
    const double spread = sqrt(*second / (1 - pow(0.9, reference->updates)));
    direction = (mean / (spread + 1e-3)) + (0.1 * weight);
  }
  reference->weights[layer][index] = (float)(weight - (rate * direction));
}

static void adjust_loss_scale(Reference* reference, int overflows) {
  reference->clean_steps = overflows ? 0 : reference->clean_steps + 1;
  if (overflows && reference->hysteresis > 1) {
    --reference->hysteresis;
  } else if (overflows) {
    reference->loss_scale /= 2;
  } else if (reference->clean_steps == 3) {
    reference->loss_scale *= 2;
    reference->clean_steps = 0;
    reference->hysteresis = 2;
  }
}

Figures reference_step(Reference* reference, int overflows) {
  float sums[LAYERS][LAYER_ROOM] = {{0}};
  Figures figures = {.loss_scale = reference->loss_scale};
  for (int index = 0; index < SAMPLES_A_STEP; ++index) {
    const int sample = (reference->steps * SAMPLES_A_STEP) + index;
    figures.loss += add_sample(reference, sample, sums) / SAMPLES_A_STEP;
  }
  ++reference->steps;
  adjust_loss_scale(reference, overflows);
  if (overflows) {
    return figures;
  }

  for (int layer = 0; layer < LAYERS; ++layer) {
    for (int index = 0; index < LAYER_ROOM; ++index) {
      figures.norm = hypot(figures.norm, sums[layer][index]);
    }
  }
  ++reference->updates;
  /* As in DeepSpeed, the first two updates both have the lowest rate. */
  figures.rate = 0.01 + (0.02 * fmax(0, reference->updates - 2) / 10);
  const double clipping = fmin(1, 0.5 / (figures.norm + 1e-6));
  for (int layer = 0; layer < LAYERS; ++layer) {
    for (int index = 0; index < LAYER_ROOM; ++index) {
      update_element(reference, layer, index, sums[layer][index] * clipping, figures.rate);
    }
  }
  return figures;
}
