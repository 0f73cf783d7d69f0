/* A small network, its data, and its training worked out in a plain loop without Headrace.
 * Each layer is tanh(W x + b), with b in bf16. A micro-batch is one sample. */
#ifndef NETWORK_H
#define NETWORK_H

#include <stdint.h>

/* One matrix is larger than a block of 1,024 elements, so that replicas share it out. */
enum { LAYERS = 4, INPUTS = 3, WIDEST = 34, OUTPUTS = 2, SAMPLES_A_STEP = 4 };
enum { MATRIX_ROOM = WIDEST * WIDEST, LAYER_ROOM = MATRIX_ROOM + WIDEST };
extern const int widths[LAYERS + 1];

typedef enum { ADAMW, MOMENTUM } Rule;

float initial_weight(int layer, int index);
void make_sample(int64_t sample, float* input, float* target);

float from_bf16(uint16_t bits);
uint16_t to_bf16(float value);

void layer_forward(int layer, const float* matrix, const uint16_t* bias, const float* input,
                   float* output);

/* Gives the gradient before the tanh, which is the bias's, and that of the input. */
void layer_backward(int layer, const float* matrix, const float* output,
                    const float* output_gradient, float* inner_gradient, float* input_gradient);

void add_matrix_gradient(int layer, const float* input, const float* inner_gradient, float* sum);

/* The sum of the squared errors, and its gradient times `factor`. */
double squared_error(const float* output, const float* target, double factor, float* gradient);

/* The settings that Reference follows, as a config. */
extern const char* const reference_config;

/* A layer's row has its matrix, and from MATRIX_ROOM on its bias. */
typedef struct {
  Rule rule;
  int steps, updates;
  float weights[LAYERS][LAYER_ROOM];
  double first_moments[LAYERS][LAYER_ROOM], second_moments[LAYERS][LAYER_ROOM];
  double loss_scale;
  int hysteresis, clean_steps;
} Reference;

typedef struct {
  double loss, norm, rate, loss_scale;
} Figures;

void reference_begin(Reference* reference, Rule rule);
Figures reference_step(Reference* reference, int overflows);

/* Gives a sample's prediction, and returns its squared error. */
double reference_predict(const Reference* reference, int64_t sample, float* prediction);

#endif
