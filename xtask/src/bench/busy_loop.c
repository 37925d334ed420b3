/* Prints how many iterations of a loop complete in the given number of seconds. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    long turns = 0;
    unsigned long state = 1;
    for (double end = now() + (count > 1 ? atof(words[1]) : 1); now() < end; turns++) {
        for (int step = 0; step < 10000; step++) state = state * 6364136223846793005ul + (state >> 33);
    }
    printf("%ld\n", turns + !state);
    return 0;
}
