/* Headrace: pipeline-parallel training behind a C ABI. This header includes all the others.
 *
 * The "host" is the program that calls these functions. docs/glossary.md explains the other words.
 *
 * These conventions hold for every function unless its comment says otherwise.
 *
 * Errors.    A function that can fail returns a headrace_error that the caller owns, or null on
 *            success. Outputs are written only on success. A caller's mistake changes nothing.
 * Accessors. A function that returns a plain value cannot fail. Given a null or wrong handle, it
 *            returns -1 for a number, 0 for a yes-or-no answer, NaN for a real and null for text.
 * Ownership. What a function hands out through a `headrace_noun**` is the caller's, and goes to
 *            headrace_noun_free, which accepts null and never waits for a peer. Handles may be
 *            freed in any order. Arguments are copied; returned text belongs to its handle. What
 *            a function "lends", such as a view, a work item or a group, is never freed by the
 *            caller, and the function's comment says how long it stays valid.
 * Buffers.   Beside a pointer, `size` is the number of bytes there. For a buffer that a function
 *            fills, `capacity` is its room, and `length` receives how much there was to write.
 * Blocking.  A function does not block, and concerns the calling rank alone. "Collective" means
 *            that every rank must call it, in the same order. Every wait has a deadline.
 * Threads.   Handles may move between threads, and a const handle may be shared. Overlapping calls
 *            that change one handle get HEADRACE_ERROR_BUSY, and accessors of what changes
 *            answer as for a null handle meanwhile. No host code runs on an engine thread.
 * Text.      Strings are UTF-8 and end with a zero byte.
 * Growth.    A program written against this version keeps working with later ones, unless users
 *            gain by a break, whose upgrade step is then in the changelog. Later versions may add
 *            functions, error codes, flags, axes, counters, timers, schedules, devices and config
 *            keys, and act on keys that are ignored or refused today. A new kind of work goes only
 *            to hosts that ask for it. Random keys and a data set's order stay as they are.
 *            Messages, logs, the choices of "auto" and the last bits of a result may change.
 */
#ifndef HEADRACE_HEADRACE_H
#define HEADRACE_HEADRACE_H

#include <headrace/api.h>
#include <headrace/batch.h>
#include <headrace/checkpoint.h>
#include <headrace/config.h>
#include <headrace/engine.h>
#include <headrace/error.h>
#include <headrace/graph.h>
#include <headrace/group.h>
#include <headrace/job.h>
#include <headrace/library.h>
#include <headrace/memory.h>
#include <headrace/plan.h>
#include <headrace/queue.h>
#include <headrace/result.h>
#include <headrace/sharing.h>
#include <headrace/tensor.h>
#include <headrace/work.h>
#include <headrace/world.h>

#endif
