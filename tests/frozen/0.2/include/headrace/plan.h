/* Planning without training: a planner describes a pipeline, and the plan made from it tells how a
 * schedule would run there. docs/schedules.md explains the schedules and the figures.
 *
 * Times are for one micro-batch, in any one unit. Memory is counted in activations: 1 is what one
 * micro-batch leaves in the whole model, divided by the number of stages.
 */
#ifndef HEADRACE_PLAN_H
#define HEADRACE_PLAN_H

#include <headrace/config.h>
#include <headrace/engine.h>
#include <headrace/error.h>
#include <headrace/graph.h>
#include <headrace/work.h>
#include <headrace/world.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_planner headrace_planner;

/* A plan does not change, and outlives its planner. */
typedef struct headrace_plan headrace_plan;

/* A planner for one stage and one micro-batch, with every time 1, no latency and schedule "auto".
 * Settings may come in any order, so headrace_planner_plan is what checks them. */
headrace_error* headrace_planner_new(headrace_planner** planner);
void headrace_planner_free(headrace_planner* planner);

headrace_error* headrace_planner_set_stages(headrace_planner* planner, int32_t stages);
headrace_error* headrace_planner_set_micro_batches(headrace_planner* planner,
                                                   int32_t micro_batches);

/* The delay of a message between stages. It occupies neither. */
headrace_error* headrace_planner_set_latency(headrace_planner* planner, double latency);

/* Takes the speeds, machines and links from a config's keys under headrace.hardware, with one rank
 * a stage. With links, all times are in seconds. */
headrace_error* headrace_planner_set_hardware(headrace_planner* planner,
                                              const headrace_config* config);

/* Sets the bytes that one micro-batch sends across a cut, in each direction. `bytes` has either one
 * figure for all cuts, or one for the cut after each layer. With a `count` of 0, the default,
 * messages have no size. */
headrace_error* headrace_planner_set_message_bytes(headrace_planner* planner, int32_t count,
                                                   const int64_t* bytes);

/* The times of every stage, which its chunks share equally. They apply while there are no layers.
 */
headrace_error* headrace_planner_set_stage_cost(headrace_planner* planner, double forward,
                                                double backward_input, double backward_weight);

/* Appends a layer, which the planner will put in a chunk. To give each chunk's own costs, add one
 * layer a chunk. A backward that cannot be split is all `backward_input`. The last two figures are
 * in any units; if one is 0 for all layers, they count as equal in that. */
headrace_error* headrace_planner_add_layer(headrace_planner* planner, double forward,
                                           double backward_input, double backward_weight,
                                           double activations, double parameters);

/* How layers are cut into chunks: by "cost", the default; "uniform"; or by "parameters". */
headrace_error* headrace_planner_set_partition_rule(headrace_planner* planner, const char* rule);

/* Gives each chunk's number of layers, in place of the rule. With 0 chunks the rule is back. */
headrace_error* headrace_planner_set_partition(headrace_planner* planner, int32_t chunks,
                                               const int32_t* layer_counts);

/* Chooses "auto", or a name from headrace_library_schedule_name, in place of any schedule text. */
headrace_error* headrace_planner_set_schedule(headrace_planner* planner, const char* name);

/* Chooses the schedule in the text of a schedule file, after checking it. Also sets the stages and
 * the micro-batches to the file's. The schedule serves any other number of micro-batches too. */
headrace_error* headrace_planner_set_schedule_text(headrace_planner* planner, const char* text);

/* The chunks on each stage under "interleaved", 2 by default, and in the looped placements that
 * "auto" tries. */
headrace_error* headrace_planner_set_chunks_per_stage(headrace_planner* planner, int32_t chunks);

/* The most that "auto" may let a stage hold, which may be infinity. By default, what 1F1B holds. */
headrace_error* headrace_planner_set_memory(headrace_planner* planner, double memory);

/* Makes a plan. The same settings always give the same one, with one version of the library. This
 * computes for milliseconds, or seconds if there are very many stages. */
headrace_error* headrace_planner_plan(const headrace_planner* planner, headrace_plan** plan);

/* The next three functions give a job's plan. Unlike a planner's, it also forecasts the job's
 * memory: see docs/fitting.md. */

/* Makes the plan that headrace_engine_new would make with the same arguments, so that a host can
 * learn the cuts beforehand. It fails as that function would, with HEADRACE_ERROR_MEMORY if nothing
 * fits. To make sure that the two agree, the free memory is measured by the first call only, and
 * that figure is used by later calls and by the world's next engine. Collective; blocks. */
headrace_error* headrace_world_plan(headrace_world* world, const headrace_config* config,
                                    const headrace_graph* graph, headrace_plan** plan);

/* Makes the plan for a job of `ranks` ranks, without a world or a GPU. The hardware is what the
 * keys under headrace.hardware state, and by default equal ranks on one machine. The available
 * memory is what those keys, headrace.device_memory and headrace.host_memory state; for a job on
 * the CPU that states none, it is this machine's. If nothing fits, this gives the plan that needs
 * the least memory, and headrace_plan_fits tells so. */
headrace_error* headrace_graph_forecast(const headrace_graph* graph, const headrace_config* config,
                                        int32_t ranks, headrace_plan** plan);

/* Gives a copy of the plan that an engine follows now. */
headrace_error* headrace_engine_plan(const headrace_engine* engine, headrace_plan** plan);

void headrace_plan_free(headrace_plan* plan);

/* A fixed schedule's name; "file"; or one that starts with "tailored", for an order of "auto"'s own
 * making. */
const char* headrace_plan_name(const headrace_plan* plan);

int32_t headrace_plan_stages(const headrace_plan* plan);
int32_t headrace_plan_micro_batches(const headrace_plan* plan);

/* The chunks, in the model's order. One has 0 layers if the planner had none. */
int32_t headrace_plan_chunk_count(const headrace_plan* plan);
int32_t headrace_plan_chunk_stage(const headrace_plan* plan, int32_t chunk);
int32_t headrace_plan_chunk_layer_count(const headrace_plan* plan, int32_t chunk);

/* The rank that runs a stage of a replica, or -1 if there is no such stage or replica. It is stage
 * * replicas + replica, unless headrace.place_ranks has found a better placement. A planner's plan
 * has one replica. */
int32_t headrace_plan_rank(const headrace_plan* plan, int32_t stage, int32_t replica);

/* From the first computation's start to the last one's end. */
double headrace_plan_step_time(const headrace_plan* plan);

/* The share of the step time for which the average stage is idle; and the same over the longest
 * first-to-last span of any one stage. */
double headrace_plan_bubble(const headrace_plan* plan);
double headrace_plan_span_bubble(const headrace_plan* plan);

/* The most memory that any stage holds. */
double headrace_plan_peak_activations(const headrace_plan* plan);

/* Whether the job fits in memory. Only headrace_graph_forecast gives a plan that does not. */
int32_t headrace_plan_fits(const headrace_plan* plan);

/* For people: what was changed to make the job fit, or why it would be refused. Empty if the usual
 * plan fits. */
const char* headrace_plan_choice(const headrace_plan* plan);

/* For people: the machines, links and slow ranks that a job's plan is for, as measured or stated.
 * Empty for equal ranks on one machine. */
const char* headrace_plan_hardware(const headrace_plan* plan);

/* Whether the planner chose to recompute this layer to make the job fit. Each such layer is
 * recomputed by itself. Recomputation that pipeline.activation_checkpoint_interval asks for does
 * not show here. */
int32_t headrace_plan_recomputes(const headrace_plan* plan, int32_t layer);

/* The seconds that a whole step takes. headrace_plan_step_time covers only the forwards and
 * backwards; this adds the tied weights' traffic, the reductions, gathers, offload and update. NaN
 * unless the plan is a job's, and its layers' costs were measured. */
double headrace_plan_step_seconds(const headrace_plan* plan);

/* One part of headrace_plan_step_seconds, or of headrace_plan_step_time where the former is NaN.
 * The parts add up to that total. The result is NaN unless `part` is one of:
 * - "stage": the computations of the busiest stage;
 * - "bubble": the time for which that stage would be idle if links took no time;
 * - "link": what the links between stages add;
 * - "reduction": summing gradients over the replicas, and paging, as far as those do not overlap
 *   with computing;
 * - "tied": summing a tied weight's gradients over its stages;
 * - "update": the norm, the optimizer and sharing the new weights. */
double headrace_plan_part_time(const headrace_plan* plan, const char* part);

/* The step's bottleneck, as the name of a part: the largest besides "stage" if that takes more than
 * a tenth of the step, and otherwise "stage". */
const char* headrace_plan_limit(const headrace_plan* plan);

/* The time for which a stage computes in a step. */
double headrace_plan_stage_time(const headrace_plan* plan, int32_t stage);

/* A plan has a link for each stage that sends bytes to another stage. A stage that sends to its own
 * replicas has a link whose two stages are the same. `bytes` is what one rank sends in a step.
 * `busy_time` also counts other traffic that shares the link, such as all that leaves one machine.
 * Any of the outputs may be null. */
int32_t headrace_plan_link_count(const headrace_plan* plan);
headrace_error* headrace_plan_link(const headrace_plan* plan, int32_t index, int32_t* from_stage,
                                   int32_t* to_stage, double* bytes, double* busy_time);

/* Reads a figure of one rank's memory from a job's plan. `name` is one of:
 * - "peak": the most that the rank holds on its device;
 * - "weights", "gradients", "optimizer", "activations", "messages", "scratch", "save" or "base":
 *   the parts of that peak;
 * - "room": the memory that it may use, which is its equal share of the tightest limit, or -1 if
 *   there is no limit;
 * - any of those with "host." in front: the same for the CPU's memory, if the device is a GPU;
 * - "file": the size of its offload files. */
headrace_error* headrace_plan_bytes(const headrace_plan* plan, int32_t rank, const char* name,
                                    int64_t* bytes);

/* The functions below go through the whole run, and fail if chunks times micro-batches is over a
 * million or so. Text that they give stays valid for as long as the plan. */

/* The timeline has an entry for each computation: stage by stage, and in each in order of time. Its
 * `kind` is a HEADRACE_WORK_ value. Any of an entry's outputs may be null. */
headrace_error* headrace_plan_entry_count(const headrace_plan* plan, int64_t* count);
headrace_error* headrace_plan_entry(const headrace_plan* plan, int64_t index, int32_t* kind,
                                    int32_t* chunk, int32_t* micro_batch, double* start,
                                    double* end);

enum {
  /* Use a terminal's codes for 256 colours. */
  HEADRACE_DRAW_COLOR = 1
};

/* Draws the timeline for people, in lines of at most `columns` characters, which is from 32 to
 * 16384, or as an SVG document. `flags` are HEADRACE_DRAW_ values. A later version may draw
 * differently. */
headrace_error* headrace_plan_draw_text(const headrace_plan* plan, int32_t columns, uint32_t flags,
                                        const char** text);
headrace_error* headrace_plan_draw_svg(const headrace_plan* plan, const char** svg);

/* The plan's schedule, as the text of a schedule file. */
headrace_error* headrace_plan_schedule_text(const headrace_plan* plan, const char** text);

#ifdef __cplusplus
}
#endif

#endif
