/* Threads that share out a range of items. A job ends when its items are done, not when every
 * thread has shown up, so a thread that loses its core between items holds up nobody. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))

typedef void Task(const void *job, int first, int end, int thread);

typedef struct {
    int n_threads, n_items;
    Task *task;
    const void *job;
    _Alignas(64) atomic_int n_unclaimed;
    _Alignas(64) atomic_int n_unfinished;
    _Alignas(64) atomic_int state;
    pthread_mutex_t lock;
    pthread_cond_t rest_ended;
} Team;

/* The caller provides ih_team_bytes() zeroed bytes, aligned to 64. */
EXPORT size_t ih_team_bytes(void);
EXPORT void ih_form_team(Team *team, int n_threads);
/* Thread 0 leads. Each other thread calls this, and returns after ih_disband(). */
EXPORT void ih_help(Team *team, int thread);
EXPORT void ih_disband(Team *team);

/* Helpers spin between team_wake() and team_rest(), and sleep otherwise. */
void team_wake(Team *team);
void team_rest(Team *team);
void team_run(Team *team, Task *task, const void *job, int n_items);
