#include "team.h"

#include <sched.h>
#include <stdbool.h>

#include "vector.h"

enum { RESTING, WORKING, DISBANDED };
enum { SPINS = 400 }; /* before a waiting thread offers its core to others */

size_t ih_team_bytes(void) { return sizeof(Team); }

void ih_form_team(Team *team, int n_threads) {
    team->n_threads = n_threads;
    team->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    team->rest_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

static void idle(int *n_spins) {
    if (++*n_spins < SPINS) {
        hint_spinning();
    } else {
        *n_spins = 0;
        sched_yield();
    }
}

/* Claims shrink as the job runs out: long runs of memory first, then an even finish. */
static bool work_once(Team *team, int thread) {
    int left = atomic_load(&team->n_unclaimed);
    if (left == 0) return false;
    int count = 1 + (left - 1) / (2 * team->n_threads);
    if (atomic_compare_exchange_weak(&team->n_unclaimed, &left, left - count)) {
        int first = team->n_items - left; /* the job cannot change while these are unfinished */
        team->task(team->job, first, first + count, thread);
        atomic_fetch_sub(&team->n_unfinished, count);
    }
    return true;
}

static void announce(Team *team, int state) {
    pthread_mutex_lock(&team->lock);
    atomic_store(&team->state, state);
    pthread_mutex_unlock(&team->lock);
    pthread_cond_broadcast(&team->rest_ended);
}

static void sleep_while_resting(Team *team) {
    pthread_mutex_lock(&team->lock);
    while (atomic_load(&team->state) == RESTING) pthread_cond_wait(&team->rest_ended, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

void ih_help(Team *team, int thread) {
    for (int state, n_spins = 0; (state = atomic_load(&team->state)) != DISBANDED;) {
        if (state == RESTING)
            sleep_while_resting(team);
        else if (work_once(team, thread))
            n_spins = 0;
        else
            idle(&n_spins);
    }
}

void ih_disband(Team *team) { announce(team, DISBANDED); }
void team_wake(Team *team) { announce(team, WORKING); }
void team_rest(Team *team) { atomic_store(&team->state, RESTING); }

void team_run(Team *team, Task *task, const void *job, int n_items) {
    if (n_items <= 1 || team->n_threads == 1) {
        task(job, 0, n_items, 0);
        return;
    }
    team->task = task, team->job = job, team->n_items = n_items;
    atomic_store(&team->n_unfinished, n_items);
    atomic_store(&team->n_unclaimed, n_items);
    while (work_once(team, 0)) {}
    for (int n_spins = 0; atomic_load(&team->n_unfinished) > 0;) idle(&n_spins);
}
