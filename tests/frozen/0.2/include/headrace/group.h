/* A group is a set of ranks over which a host runs its own collectives: all ranks of a world or an
 * engine, or those that differ only along one axis. docs/collectives.md has examples.
 *
 * Between runs, a call is collective and blocks: every rank makes it, each with the tensors of its
 * own group, which may be empty. If ranks differ in the operation, or a group's members in dtype or
 * shape, or one rank's arguments are wrong, all get an error and nothing changes.
 *
 * During a work item only the axis "replica" can be used, and only this stage's replicas take part.
 * They must make the same calls in the same items; any difference fails the job. Where the data
 * ends unevenly, the group of an item is the replicas that have its micro-batch.
 *
 * What is written must be contiguous, and may overlap what is read. An engine's groups also take
 * tensors on its GPU, in the order of the item's stream, and are done with them on return.
 */
#ifndef HEADRACE_GROUP_H
#define HEADRACE_GROUP_H

#include <headrace/engine.h>
#include <headrace/error.h>
#include <headrace/tensor.h>
#include <headrace/work.h>
#include <headrace/world.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A group is lent: it belongs to its world or engine, stays valid until that is freed, and has no
 * function to free it. A call on a group counts as a call on its owner, so if the two overlap, one
 * gets HEADRACE_ERROR_BUSY. */
typedef struct headrace_group headrace_group;

/* Lends the group of all ranks of a world. */
headrace_error* headrace_world_group(headrace_world* world, headrace_group** group);

/* Lends the group of this rank and those that differ from it only along `axis`, which is "stage" or
 * "replica". A null `axis` means all ranks. */
headrace_error* headrace_engine_group(headrace_engine* engine, const char* axis,
                                      headrace_group** group);

/* Lends the "replica" group of the item's engine. */
headrace_error* headrace_work_group(headrace_work* work, headrace_group** group);

/* The number of members, and this rank's index among them. Members are in order of rank, or of
 * their index along the group's axis. */
int32_t headrace_group_size(const headrace_group* group);
int32_t headrace_group_index(const headrace_group* group);

/* Elements are combined in the members' order, so every member gets the same bits, on either
 * device. F16 and BF16 are added as F32 and rounded once, and integers wrap around. */
enum {
  HEADRACE_REDUCE_SUM = 0,  /* Integers, reals and complex numbers. */
  HEADRACE_REDUCE_MEAN = 1, /* Reals and complex numbers. */
  HEADRACE_REDUCE_MIN = 2,  /* Integers, booleans and reals. A NaN wins. */
  HEADRACE_REDUCE_MAX = 3
};

/* Overwrites a tensor with the reduction of all members' tensors. `reduction` is a HEADRACE_REDUCE_
 * value. */
headrace_error* headrace_group_all_reduce(headrace_group* group, const DLTensor* tensor,
                                          int32_t reduction);

/* Overwrites a tensor with that of the member at index `root`. */
headrace_error* headrace_group_broadcast(headrace_group* group, const DLTensor* tensor,
                                         int32_t root);

/* In the next three functions, one tensor has a part for each member. If a part has the shape
 * [...], that tensor has the shape [size, ...]; or if a part is [n, ...], it may be [size * n,
 * ...]. Input and output have the same dtype. */

/* Part i of `output` gets member i's `input`. */
headrace_error* headrace_group_all_gather(headrace_group* group, const DLTensor* input,
                                          const DLTensor* output);

/* Member i's `output` gets the reduction of part i of all members' `input`. This is the gradient of
 * an all-gather. */
headrace_error* headrace_group_reduce_scatter(headrace_group* group, const DLTensor* input,
                                              const DLTensor* output, int32_t reduction);

/* Part i of member j's `output` gets part j of member i's `input`, which has the same shape. */
headrace_error* headrace_group_all_to_all(headrace_group* group, const DLTensor* input,
                                          const DLTensor* output);

#ifdef __cplusplus
}
#endif

#endif
