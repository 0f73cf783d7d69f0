/* The built-in layers, in libheadrace-models (pkg-config: headrace-models). The conventions of
 * headrace.h hold here too, but it does not include this header.
 *
 * Each rank makes the same model, by opening a folder or by appending operations; makes a graph of
 * it, and from that an engine; attaches the model to the engine; and then passes every work item to
 * headrace_model_compute.
 *
 * The layers compute on the engine's device, in F32 unless the config has bf16.enabled. With that,
 * a GPU computes in BF16, which is then also the dtype between layers. A CPU that has AVX-512 BF16
 * or AMX uses those for its matrix products, while weights and activations stay F32. Any other CPU
 * computes in F32, and headrace_model_notice says so. Trained parameters, their gradients, and what
 * the model reads and predicts are always F32.
 *
 * What a micro-batch holds:
 *
 *   unnamed    With an embedding first, integer token ids [rows, T]. Otherwise F32 [..., width].
 *   "targets"  For cross-entropy, an integer class for each row of logits. For a language model
 *              that is [rows, T], already shifted. -100 is ignored. The loss is the sum over the
 *              other targets, and its weight is their count. The metrics "CrossEntropy" and
 *              "Perplexity" are its mean and the exponential of that.
 *              For mean squared error, F32 in the shape of the predictions. The loss is the sum of
 *              the squared differences, and its weight is their count.
 *   "offsets"  Optional. Packs samples of any lengths, end to end, into the one row [1, T]. It has
 *              integers [samples + 1]: each sample's first token, and last T. Attention and
 *              positions stay within each sample.
 *   "labelled" Optional, for cross-entropy: the places of the targets that are not -100, in order,
 *              counted through all rows. The last layer computes those tokens alone, in blocks.
 *              On the CPU it does so anyway.
 *
 * With HEADRACE_RUN_KEEP_OUTPUTS the last layer's unnamed output is the logits or predictions. With
 * HEADRACE_RUN_NO_LOSS no targets are needed.
 */
#ifndef HEADRACE_MODEL_H
#define HEADRACE_MODEL_H

#include <headrace/config.h>
#include <headrace/engine.h>
#include <headrace/error.h>
#include <headrace/graph.h>
#include <headrace/work.h>
#include <headrace/world.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_model headrace_model;

/* Opens a Hugging Face folder of the type gpt2, llama, mistral, qwen2 or qwen3, and checks its
 * weights against its config.json without reading them. If the folder holds no weights in any
 * format, they will start from headrace.seed. */
headrace_error* headrace_model_open(const char* folder, headrace_model** model);

/* Like headrace_model_open, with the text `config_json` in place of the folder's config.json, which
 * is not read. */
headrace_error* headrace_model_open_with_config(const char* folder, const char* config_json,
                                                headrace_model** model);

/* Like headrace_model_open, for a folder that only rank 0 need have; see headrace_files_share. On
 * the other ranks `folder` may be null. `config_json` is null, or as for
 * headrace_model_open_with_config. A rank that lacks the files fetches their headers now, and the
 * weights of its own layers when the model is attached. Collective; blocks. */
headrace_error* headrace_model_open_shared(headrace_world* world, const char* folder,
                                           const char* config_json, headrace_model** model);

/* An empty model, to which to append operations. */
headrace_error* headrace_model_new(headrace_model** model);

void headrace_model_free(headrace_model* model);

/* ---- Composing ---- */

/* Each operation reads what the one before it gives, and a loss ends the model. One called `name`
 * has the parameters NAME.weight and NAME.bias, and operations of the same name share them.
 *
 * Operations are grouped into the graph's layers, between which a pipeline can be cut. A residual
 * connection is one layer. Outside one, each linear, projection or head starts a layer, together
 * with a norm that comes just before it.
 */

/* Looks up token ids in a table [vocabulary, width]. Only as the first operation. */
headrace_error* headrace_model_add_embedding(headrace_model* model, const char* name,
                                             int64_t vocabulary, int64_t width);

/* Adds row t of a table [positions, width] to the token at position t. */
headrace_error* headrace_model_add_positions(headrace_model* model, const char* name,
                                             int64_t positions, int64_t width);

/* x W + b, where W is [inputs, outputs], as in GPT-2. */
headrace_error* headrace_model_add_linear(headrace_model* model, const char* name, int64_t inputs,
                                          int64_t outputs);

/* x W^T + b, where W is [outputs, inputs], as in PyTorch. With `has_bias` 0 there is no b. */
headrace_error* headrace_model_add_projection(headrace_model* model, const char* name,
                                              int64_t inputs, int64_t outputs, int32_t has_bias);

/* x W^T, where W is [vocabulary, width]. Give it the embedding's name to tie the two. */
headrace_error* headrace_model_add_head(headrace_model* model, const char* name, int64_t vocabulary,
                                        int64_t width);

headrace_error* headrace_model_add_layer_norm(headrace_model* model, const char* name,
                                              int64_t width, double epsilon);

/* Divides by the root mean square, and multiplies by NAME.weight. `width` may be a part of the
 * input's width, such as one head's, and then each such part is normalized by itself. */
headrace_error* headrace_model_add_rms_norm(headrace_model* model, const char* name, int64_t width,
                                            double epsilon);

/* Rotary positions, for queries or keys. Columns i and i + head_width / 2 of each head turn by the
 * token's position times theta ^ (-2i / head_width), as in `transformers`. */
headrace_error* headrace_model_add_rotary(headrace_model* model, int64_t head_width, double theta);

/* Rotary positions with `count` frequencies of your own, for heads of width 2 * `count`. The result
 * is multiplied by `scale`. This covers the scaling of Llama 3 and of YaRN. */
headrace_error* headrace_model_add_scaled_rotary(headrace_model* model, const double* frequencies,
                                                 int64_t count, double scale);

/* GELU in its tanh form, which Hugging Face calls gelu_new. */
headrace_error* headrace_model_add_gelu(headrace_model* model);

/* Causal self-attention, from queries, keys and values side by side, [rows, T, 3 * width], to
 * [rows, T, width]. Scores are multiplied by `scale`; 0 means 1 / sqrt(width / heads). In training,
 * each attention weight is dropped with probability `dropout`. */
headrace_error* headrace_model_add_attention(headrace_model* model, int64_t heads, double scale,
                                             double dropout);

/* In training, drops each value with this probability and scales the rest up. */
headrace_error* headrace_model_add_dropout(headrace_model* model, double probability);

/* x + f(x), where f is the operations between the two calls. `name` names the layer. Residual
 * connections do not nest. */
headrace_error* headrace_model_begin_residual(headrace_model* model, const char* name);
headrace_error* headrace_model_end_residual(headrace_model* model);

/* Within a residual connection, operations can branch and meet. The first function returns a number
 * that stands for the value that the next operation would read. That number is valid until the
 * connection ends. The second function makes the next operation read such a value instead. Every
 * branch must be read by some later operation. */
int64_t headrace_model_current_value(const headrace_model* model);
headrace_error* headrace_model_branch_from(headrace_model* model, int64_t value);

/* Adds the value `other`, from headrace_model_current_value, to the current one. */
headrace_error* headrace_model_add_sum(headrace_model* model, int64_t other);

/* silu(gate) * up, where both are numbers from headrace_model_current_value. */
headrace_error* headrace_model_add_swiglu(headrace_model* model, int64_t gate, int64_t up);

/* Causal self-attention. `queries`, `keys` and `values` are numbers from
 * headrace_model_current_value. The keys and values may have fewer heads than the queries, and then
 * each serves several consecutive query heads. With a `window` above 0, a token sees only that many
 * tokens, ending with itself. `scale` and `dropout` are as for headrace_model_add_attention. */
headrace_error* headrace_model_add_grouped_attention(headrace_model* model, int64_t queries,
                                                     int64_t keys, int64_t values,
                                                     int64_t head_width, int64_t window,
                                                     double scale, double dropout);

headrace_error* headrace_model_add_cross_entropy(headrace_model* model);
headrace_error* headrace_model_add_mean_squared_error(headrace_model* model);

/* Weights that are appended from now on start from a normal distribution with this standard
 * deviation. With 0, the default, it is 1 / sqrt(inputs) for a linear and 0.02 for the rest. Biases
 * start at 0, and a layer norm's weight at 1. */
headrace_error* headrace_model_set_initial_deviation(headrace_model* model, double deviation);

/* Makes a finished model start from a safetensors file that has all its parameters, as F32, F16 or
 * BF16, instead of from headrace.seed. */
headrace_error* headrace_model_set_weights(headrace_model* model, const char* path);

/* ---- Freezing, LoRA and quantizing ---- */

/* Call these on a finished model whose weights are set, before making its graph. Each of them turns
 * all of the model's own parameters into base weights, which are frozen and left out of
 * checkpoints: see HEADRACE_PARAMETER_BASE. A base matrix that is BF16 in its file stays BF16 in
 * memory. So does one without a file, if config.json names that dtype. */

/* Freezes the model and adds nothing, for evaluating or generating. */
headrace_error* headrace_model_freeze(headrace_model* model);

/* Adds a new LoRA adapter, with the parameters NAME.lora_A.weight and NAME.lora_B.weight, to each
 * linear or projection except a language model's head. `targets` limits it to some of those: it is
 * a comma-separated list of names, or of their ends such as "q_proj". Null or empty means all. An
 * `alpha` of 0 means twice the rank. */
headrace_error* headrace_model_add_lora(headrace_model* model, int64_t rank, double alpha,
                                        double dropout, const char* targets);

/* Adds the adapter that PEFT has saved in `folder`. Anything beyond plain LoRA and rsLoRA is
 * refused. */
headrace_error* headrace_model_load_adapter(headrace_model* model, const char* folder);

/* Like headrace_model_load_adapter, for a folder that only rank 0 need have. Collective; blocks. */
headrace_error* headrace_model_load_shared_adapter(headrace_model* model, headrace_world* world,
                                                   const char* folder);

/* Stores the weight of each linear or projection, except a language model's head, in fewer bits
 * once the model is attached. `format` is "int8", with a scale for each output, or QLoRA's "nf4",
 * with a scale for every 64 values. The engine sees each such weight as one U8 parameter under its
 * usual name. Any other matrix that is F16 in its file stays F16. An adapter may be added before or
 * after this call, and stays F32. */
headrace_error* headrace_model_quantize(headrace_model* model, const char* format);

/* ---- Facts ---- */

/* The tokens that the embedding knows, and the longest row. 0 for a model without such a limit. */
int64_t headrace_model_vocabulary(const headrace_model* model);
int64_t headrace_model_positions(const headrace_model* model);

/* The number of elements in all parameters, counting tied weights once; and the same without the
 * base weights. */
int64_t headrace_model_parameter_elements(const headrace_model* model);
int64_t headrace_model_trainable_elements(const headrace_model* model);

/* Whether the weights come from a file rather than from headrace.seed. */
int32_t headrace_model_has_weights(const headrace_model* model);

/* A JSON object of all that decides what the model computes: the relevant keys of config.json with
 * their defaults filled in, an adapter's settings and any quantization. Two configs that mean the
 * same give the same text. It stays valid for as long as the model. Null for a model that was
 * composed and not opened. */
const char* headrace_model_architecture(const headrace_model* model);

/* Computes a hash of the values in the weights' files, including those of a loaded adapter. The
 * hash does not depend on how the files are named or sharded, and is the same in every version. It
 * is 0 for a model without files. Blocks while it reads them. */
headrace_error* headrace_model_fingerprint(const headrace_model* model, uint64_t* fingerprint);

/* Writes one line that names the instructions that the kernels use on this CPU, such as "fp32 with
 * AVX-512, bf16 with AVX-512 BF16". It is cut to `capacity` bytes with the final zero. */
headrace_error* headrace_model_describe_kernels(char* text, int64_t capacity);

/* ---- Running ---- */

/* Describes a finished model as a graph, for headrace_engine_new. */
headrace_error* headrace_model_graph(const headrace_model* model, headrace_graph** graph);

/* Tells `graph`, which must be this model's, how much memory the layers need for a job's largest
 * micro-batch, so that the engine can plan to fit. That micro-batch has `rows` rows of `positions`
 * tokens, where packed samples count as one row. The figures come from the shapes and the config,
 * so no GPU is needed. */
headrace_error* headrace_model_estimate_memory(const headrace_model* model,
                                               const headrace_config* config, int64_t rows,
                                               int64_t positions, headrace_graph* graph);

/* Times the layers on this machine, and puts their costs and activation bytes in `graph`, which is
 * this model's. They are for training on micro-batches of `rows` rows of `positions` tokens, with
 * headrace.threads threads and none but base weights frozen. A model without sequences has 1
 * position. Under headrace.device "cuda" it uses the GPU headrace.device_index, or else GPU 0.
 *
 * Layers of the same operations and sizes get the same figures. It works in scratch memory, one
 * layer's worth at a time, and reads no weights. Of a large layer it times only a slice of one
 * product. Blocks while it computes. */
headrace_error* headrace_model_measure(const headrace_model* model, const headrace_config* config,
                                       int64_t rows, int64_t positions, headrace_graph* graph);

/* Makes headrace_model_measure estimate the times and run nothing, so that it needs no GPU. It then
 * assumes that matrix products run at `flops` floating-point operations a second. With 0, the
 * default, it times the layers. */
headrace_error* headrace_model_set_speed(headrace_model* model, double flops);

/* Tells headrace_model_measure what share of the tokens have a label, from 0 to 1. The default is
 * 1. */
headrace_error* headrace_model_set_labelled_share(headrace_model* model, double share);

/* Readies the model to compute this rank's layers, once, given the engine made from its graph and
 * that engine's config. On the CPU it starts headrace.threads - 1 threads. It reads or initialises
 * the parameters of this rank's layers alone, and blocks while it does. Keeps neither handle. */
headrace_error* headrace_model_attach(headrace_model* model, headrace_engine* engine,
                                      const headrace_config* config);

/* These two spare a job that may resume from reading weights that its checkpoint would replace.
 * Call the first before headrace_model_attach, which then fills only the base weights, since no
 * checkpoint holds those. If no checkpoint is loaded after that, call the second to fill the rest,
 * with the engine and the config that were attached. The second is collective, and blocks. */
headrace_error* headrace_model_defer_weights(headrace_model* model);
headrace_error* headrace_model_load_weights(headrace_model* model, headrace_engine* engine,
                                            const headrace_config* config);

/* Once attached, lines to show the user once: what the config asks that the layers do not do. */
int32_t headrace_model_notice_count(const headrace_model* model);
const char* headrace_model_notice(const headrace_model* model, int32_t index);

/* Computes a forward, a backward or a half of one, without finishing the item. `model` is an
 * attached headrace_model; it is untyped so that this function is a headrace_work_callback. On the
 * CPU it blocks while it computes. On a GPU it queues its work on the item's stream and does not
 * wait, so a token id out of range fails the run when it ends. */
headrace_error* headrace_model_compute(void* model, headrace_work* work);

/* Rank 0 writes the engine's parameters to model.safetensors in `folder`, one at a time, with any
 * adapter merged into them. Quantized weights are written as the floats that their codes stand for.
 * A model that was opened also gets its config.json, and copies of its tokenizer and generation
 * files, so that `transformers` loads the folder. Other files there are left alone, and nothing is
 * ever half-written. Weights that are not finite are refused with HEADRACE_ERROR_OVERFLOW, and
 * change nothing. Rank 0 alone gets that error or one in writing, and the engine stays usable.
 * Collective, between runs; blocks. */
headrace_error* headrace_model_save(const headrace_model* model, headrace_engine* engine,
                                    const char* folder);

/* Chooses how headrace_model_save writes. `dtype` is F32, F16 or BF16. With 0, the default, each
 * parameter has the dtype of the file that it came from, or F32 if it had no file. A model of more
 * than `shard_bytes` is cut into shards with an index; 0 means the default, 5 GB. */
headrace_error* headrace_model_set_save_format(headrace_model* model, headrace_dtype dtype,
                                               int64_t shard_bytes);

/* Like headrace_model_save, but writes only the adapter, in F32, as a folder that PEFT loads. Its
 * config names `base` as the base model, or if that is null, the folder that was opened. */
headrace_error* headrace_model_save_adapter(const headrace_model* model, headrace_engine* engine,
                                            const char* folder, const char* base);

#ifdef __cplusplus
}
#endif

#endif
