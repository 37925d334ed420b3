/* Two threads on one CPU hand a turn to each other through pipes, so each blocks once a turn.
 *
 *   blocking_loop          prints how many steps of work between two waits give 100,000 waits a second
 *   blocking_loop STEPS    runs for a second with that work, and prints how many waits there were
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];
static volatile long steps;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void work(void) {
    unsigned long state = 1;
    for (long left = steps; left > 0; left--) state = state * 6364136223846793005ul + (state >> 33);
    if (!state) abort();
}

static void *answer(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && (work(), write(back[1], &byte, 1) == 1);) {}
    return unused;
}

static double waits_a_second(double seconds) {
    long waits = 0;
    char byte = 0;
    for (double end = now() + seconds; now() < end; waits += 2) {
        work();
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) abort();
    }
    return waits / seconds;
}

int main(int count, char **words) {
    cpu_set_t one = {0};
    pthread_t thread;
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back)) abort();
    pthread_create(&thread, NULL, answer, NULL);
    if (count > 1) {
        steps = atol(words[1]);
        return printf("%.0f\n", waits_a_second(1)) < 0;
    }
    steps = 3000;
    for (int round = 0; round < 10; round++) steps *= waits_a_second(0.1) / 1e5;
    return printf("%ld\n", steps) < 0;
}
