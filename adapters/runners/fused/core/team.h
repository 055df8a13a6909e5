/* Threads that share out a range of items. A job ends when its items are done, not when every
 * thread has shown up, so a thread that loses its core between items holds up nobody. */
#pragma once
#include <stdatomic.h>

typedef void Task(const void *job, int first, int end, int thread);

/* The caller provides 256 zeroed bytes, aligned to 64, and sets n_threads. */
typedef struct {
    int n_threads, n_items;
    Task *task;
    const void *job;
    _Alignas(64) atomic_int n_unclaimed;
    _Alignas(64) atomic_int n_unfinished;
    _Alignas(64) atomic_int state;
} Team;

/* Thread 0 leads. Each other thread calls this, and returns after ih_disband(). */
__attribute__((visibility("default"))) void ih_help(Team *team, int thread);
__attribute__((visibility("default"))) void ih_disband(Team *team);

/* Helpers spin between team_wake() and team_rest(), and sleep otherwise. */
void team_wake(Team *team);
void team_rest(Team *team);
void team_run(Team *team, Task *task, const void *job, int n_items);
