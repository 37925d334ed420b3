/* A thread that loops on a short sleep, as the progress and watchdog threads of real runtimes do.
 * HELPER_SLEEP_US sets the sleep. Without that variable there is no thread. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *sleep_in_a_loop(void *microseconds) {
    for (;;) usleep((long)microseconds);
    return NULL;
}

static void start_helper_thread(void) {
    const char *microseconds = getenv("HELPER_SLEEP_US");
    pthread_t thread;
    if (microseconds) pthread_create(&thread, NULL, sleep_in_a_loop, (void *)atol(microseconds));
}
