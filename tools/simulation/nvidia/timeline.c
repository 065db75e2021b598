/* Streams and events, whose work takes real time but no processor. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "simulation.h"

#define LAST_DEFAULT_STREAM 2 /* CUDA names its default streams by the pointers 0, 1 and 2. */

struct timeline {
  double done_at;
};

struct callback {
  void (*function)(void *);
  void *argument;
  double due_at;
  struct callback *next;
};

struct counts simulated_counts;
struct settings simulated_settings;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t new_callback = PTHREAD_COND_INITIALIZER;
static pthread_once_t callback_thread = PTHREAD_ONCE_INIT;
static struct callback *callbacks; /* The earliest is first. */
static struct timeline default_stream;
static double all_done_at;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static struct timespec as_timespec(double seconds) {
  time_t whole = (time_t)seconds;
  return (struct timespec){whole, (long)((seconds - whole) * 1e9)};
}

static double later(double first, double second) { return first > second ? first : second; }

static struct timeline *resolve(void *handle) {
  return (uintptr_t)handle <= LAST_DEFAULT_STREAM ? &default_stream : handle;
}

static double done_at(void *timeline) {
  pthread_mutex_lock(&lock);
  double time = resolve(timeline)->done_at;
  pthread_mutex_unlock(&lock);
  return time;
}

struct timeline *new_timeline(void) { return calloc(1, sizeof(struct timeline)); }

void add_work(void *stream, double seconds) {
  if (!seconds) return;
  pthread_mutex_lock(&lock);
  struct timeline *timeline = resolve(stream);
  timeline->done_at = later(timeline->done_at, now()) + seconds;
  all_done_at = later(all_done_at, timeline->done_at);
  pthread_mutex_unlock(&lock);
}

void wait_for_other(void *timeline, void *other) {
  pthread_mutex_lock(&lock);
  resolve(timeline)->done_at = later(resolve(timeline)->done_at, resolve(other)->done_at);
  pthread_mutex_unlock(&lock);
}

void mark(void *event, void *stream) {
  pthread_mutex_lock(&lock);
  resolve(event)->done_at = resolve(stream)->done_at;
  pthread_mutex_unlock(&lock);
}

int is_done(void *timeline) { return now() >= done_at(timeline); }

void sleep_until_done(void *timeline) {
  struct timespec end = as_timespec(done_at(timeline));
  while (clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &end, NULL)) continue;
}

/* How long the busiest GPU could go on if the host gave it nothing more. */
double simulated_seconds_queued(void) {
  pthread_mutex_lock(&lock);
  double seconds = later(all_done_at - now(), 0);
  pthread_mutex_unlock(&lock);
  return seconds;
}

static void *run_callbacks(void *unused) {
  pthread_mutex_lock(&lock);
  for (;;) {
    struct callback *first = callbacks;
    if (!first) {
      pthread_cond_wait(&new_callback, &lock);
    } else if (first->due_at > now()) {
      struct timespec due = as_timespec(first->due_at);
      pthread_cond_timedwait(&new_callback, &lock, &due);
    } else {
      callbacks = first->next;
      pthread_mutex_unlock(&lock);
      first->function(first->argument);
      free(first);
      pthread_mutex_lock(&lock);
    }
  }
  return unused;
}

static void start_callback_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, run_callbacks, NULL);
}

void call_when_done(void *stream, void (*function)(void *), void *argument) {
  pthread_once(&callback_thread, start_callback_thread);
  struct callback *added = malloc(sizeof *added);
  *added = (struct callback){function, argument, done_at(stream), NULL};
  pthread_mutex_lock(&lock);
  struct callback **place = &callbacks;
  while (*place && (*place)->due_at <= added->due_at) place = &(*place)->next;
  added->next = *place;
  *place = added;
  pthread_cond_signal(&new_callback);
  pthread_mutex_unlock(&lock);
}
