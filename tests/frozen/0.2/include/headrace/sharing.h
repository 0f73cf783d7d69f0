/* Sharing lets the other ranks use what only rank 0 has. They can read its files, and they can send
 * questions that a thread of the host answers on rank 0. docs/sharing.md has examples.
 *
 * Any threads may read or ask at once, also during a run. Each such call blocks for at most
 * headrace.wait_limit_seconds, and fails as soon as the world does. Rank 0 must stay in the world
 * until the others have all that they need, which a barrier ensures. At most about 16 MiB of
 * answers are on their way at once.
 */
#ifndef HEADRACE_SHARING_H
#define HEADRACE_SHARING_H

#include <headrace/error.h>
#include <headrace/world.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_files headrace_files;
typedef struct headrace_service headrace_service;

/* The bytes of files and of answers that this rank has had from rank 0 so far. */
int64_t headrace_world_fetched_bytes(const headrace_world* world);

/* ---- Files ---- */

/* Shares rank 0's `path`: a file, or the files in a folder, without its subfolders. Links are
 * followed. A thread of rank 0 serves these files and no others, until every other rank has freed
 * its handle.
 *
 * Another rank reads a file directly if it can open the very same file, as on a shared disk. It
 * looks under its own `path`, which may be null, and under rank 0's. It never uses a copy, or
 * another file of that name. Collective; blocks. If rank 0 cannot open `path`, all ranks fail. */
headrace_error* headrace_files_share(headrace_world* world, const char* path,
                                     headrace_files** files);
void headrace_files_free(headrace_files* files);

/* The path that rank 0 gave. */
const char* headrace_files_path(const headrace_files* files);

/* The number of files, and each one's name within its folder and its size in bytes. They are in
 * order of name. */
int32_t headrace_files_count(const headrace_files* files);
const char* headrace_files_name(const headrace_files* files, int32_t index);
int64_t headrace_files_size(const headrace_files* files, int32_t index);

/* The path at which this rank reads the file directly. Null if the file is fetched from rank 0. */
const char* headrace_files_local_path(const headrace_files* files, int32_t index);

/* Fills `data` with `size` bytes of a file, starting at `offset`. It needs at most 4 MiB of memory
 * besides. Fails with HEADRACE_ERROR_FILE if the file has changed since it was shared. Blocks. */
headrace_error* headrace_files_read(const headrace_files* files, int32_t index, int64_t offset,
                                    void* data, int64_t size);

/* ---- Questions and answers ---- */

/* Makes a service, through which one thread of the host on rank 0 answers the other ranks'
 * questions. Collective; blocks. */
headrace_error* headrace_service_new(headrace_world* world, headrace_service** service);

/* Once rank 0 has freed its handle, questions fail with HEADRACE_ERROR_ORDER. */
void headrace_service_free(headrace_service* service);

/* On any rank but 0: sends a question of `size` bytes, at most 64 KiB, and blocks until the answer
 * is in `answer`. `length` receives the answer's size. Fails if that is more than `capacity`. */
headrace_error* headrace_service_ask(const headrace_service* service, const void* question,
                                     int64_t size, void* answer, int64_t capacity, int64_t* length);

/* On rank 0: blocks until a question comes, with no deadline, and copies it to `question`. `length`
 * receives its size, or -1 once the service is closed or every other rank has freed its handle. A
 * question of more than `capacity` bytes is refused to its sender, and the wait goes on. */
headrace_error* headrace_service_next(headrace_service* service, void* question, int64_t capacity,
                                      int64_t* length);

/* One of these must follow each question. A refusal makes headrace_service_ask fail with
 * HEADRACE_ERROR_HOST and `reason`, and leaves the job usable. */
headrace_error* headrace_service_answer(headrace_service* service, const void* answer,
                                        int64_t size);
headrace_error* headrace_service_refuse(headrace_service* service, const char* reason);

/* On rank 0: ends the wait of headrace_service_next, and makes later calls of it return at once.
 * Safe from any thread. */
headrace_error* headrace_service_close(headrace_service* service);

#ifdef __cplusplus
}
#endif

#endif
