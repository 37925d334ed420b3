// A preloaded library that sends its own process signal number $INJECT_SIGNAL at phase $INJECT_AT:
//   set-up    as its first queue pair gets ready to receive
//   run       0.2 s after that
//   teardown  as it first closes or destroys a queue pair
// It overrides two functions that providers call in libibverbs, so it also works if the program
// opens libibverbs with dlopen.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int is_phase(const char *phase) { return strcmp(getenv("INJECT_AT"), phase) == 0; }

static int signal_number(void) { return atoi(getenv("INJECT_SIGNAL")); }

static void inject(void) {
    if (write(STDERR_FILENO, "injected\n", 9) < 0) abort();
    kill(getpid(), signal_number());
}

static void inject_soon(void) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal_number()};
    struct itimerspec soon = {.it_value.tv_nsec = 200000000};
    timer_t timer;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &soon, NULL))
        abort();
}

static void *real(const char *name) {
    return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

int ibv_cmd_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, void *command,
                      size_t size) {
    enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;
    if (state == IBV_QPS_RTR && is_phase("set-up")) inject();
    if (state == IBV_QPS_RTR && is_phase("run")) inject_soon();
    if (state == IBV_QPS_ERR && is_phase("teardown")) inject();
    __typeof__(ibv_cmd_modify_qp) *next = real(__func__);
    return next(qp, attr, mask, command, size);
}

int ibv_cmd_destroy_qp(struct ibv_qp *qp) {
    if (is_phase("teardown")) inject();
    __typeof__(ibv_cmd_destroy_qp) *next = real(__func__);
    return next(qp);
}
