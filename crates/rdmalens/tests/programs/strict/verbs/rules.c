// The code that all parts share: the settings, the lock, and ending the process when a rule is
// broken.
#include "strict.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

struct settings settings;
static pthread_mutex_t everything = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

__attribute__((constructor(101))) static void read_settings(void) {
    const char *words = getenv("STRICT_DEVICE") ?: "";
    settings = (struct settings){
        .iwarp = strstr(words, "iwarp"),
        .needs_grh = strstr(words, "needs-grh"),
        .two_subnets = strstr(words, "two-subnets"),
        .efa = strstr(words, "efa"),
        .qp_fails = strstr(words, "qp-fails"),
        .srq_fails = strstr(words, "srq-fails"),
    };
    if (strstr(words, "alike-pkeys"))
        memcpy(adapters[1].pkeys, adapters[0].pkeys, sizeof adapters[0].pkeys);
}

int lock(void) { return pthread_mutex_lock(&everything); }

void unlock(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&everything);
}

void broken(const char *rule, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "broken rule [%s]: ", rule);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    _exit(99);
}
