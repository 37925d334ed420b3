/* A busy function that lies right behind one which another thread has been seen in. */
#include <pthread.h>
#include <unistd.h>

static volatile long left;

void *sleeping(void *unused) { for (;;) usleep(100); }

__attribute__((noinline)) void busy(long turns) { do left = turns; while (--turns); }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, sleeping, NULL);
    usleep(20000);
    busy(500000000);
    return 0;
}
