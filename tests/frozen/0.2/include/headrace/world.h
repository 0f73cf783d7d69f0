/* A world: the ranks of one job, and the transport between them. */
#ifndef HEADRACE_WORLD_H
#define HEADRACE_WORLD_H

#include <headrace/config.h>
#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_world headrace_world;

/* A socket at which rank 0 will wait for the others, for a host that passes its address on itself.
 */
typedef struct headrace_lobby headrace_lobby;

/* To join other processes, a rank must have their secret: HEADRACE_SECRET, or the file that
 * HEADRACE_SECRET_FILE names, or else ~/.config/headrace/secret, which is made on first use. At an
 * "@NAME" address, where only the same user is admitted, that last file is not needed. */

/* Joins the world that the variables of `headrace launch`, torchrun, mpiexec or srun describe; with
 * none, makes a world of one rank. `config` may be null. Collective; blocks for at most
 * headrace.join_timeout_seconds. */
headrace_error* headrace_world_join(const headrace_config* config, headrace_world** world);

/* Joins as `rank` of `size`. Rank 0 listens at `address`: "HOST:PORT", or "@NAME" on one machine.
 * `config` may be null. Collective; blocks for at most headrace.join_timeout_seconds. */
headrace_error* headrace_world_join_at(const headrace_config* config, int32_t rank, int32_t size,
                                       const char* address, headrace_world** world);

/* Listens on a free port of `host`, a name or address of this machine that all ranks can reach. If
 * `host` is null, ranks on this machine alone can join. Blocks while a name is looked up. */
headrace_error* headrace_lobby_new(const char* host, headrace_lobby** lobby);
void headrace_lobby_free(headrace_lobby* lobby);

/* What the other ranks pass to headrace_world_join_at. It holds no secret. */
const char* headrace_lobby_address(const headrace_lobby* lobby);

/* Joins as rank 0 of `size`. A lobby serves one attempt, and must still be freed. `config` may be
 * null. Collective; blocks for at most headrace.join_timeout_seconds. */
headrace_error* headrace_world_join_from_lobby(const headrace_config* config, int32_t size,
                                               headrace_lobby* lobby, headrace_world** world);

/* Makes all `size` ranks of a world inside this process, for one thread each. `worlds` has room for
 * `size` handles, each of which is freed on its own. `config` may be null. */
headrace_error* headrace_world_new_local(const headrace_config* config, int32_t size,
                                         headrace_world** worlds);

/* The rank leaves once its engines are freed too. Peers that still wait for it get an error. */
void headrace_world_free(headrace_world* world);

int32_t headrace_world_rank(const headrace_world* world);
int32_t headrace_world_size(const headrace_world* world);

/* Collective; blocks until every rank has called it, for at most headrace.wait_limit_seconds. */
headrace_error* headrace_world_barrier(headrace_world* world);

/* Ends the job: every wait on every rank fails with HEADRACE_ERROR_HOST and `reason`, as does every
 * later call. Safe from any thread at any time. */
headrace_error* headrace_world_abort(headrace_world* world, const char* reason);

#ifdef __cplusplus
}
#endif

#endif
