// A synthetic pair of adapters, wired to each other inside one process, that keeps to the rules
// that hardware has and Soft-RoCE lacks. README.md lists them.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// The header hides these two behind macros.
#undef ibv_query_port
#undef ibv_reg_mr

#define NEW(type) ((type *)calloc(1, sizeof(type)))

enum {
    ADAPTERS = 2,
    MOST_QPS = 2048,
    MOST_REQUESTS = 1024,
    MOST_COMPLETIONS = 4096,
    MOST_INLINE = 188,
    MOST_IWARP_INLINE = 48,
    PACKET_BYTES = 2048,
    PORT_MTU = IBV_MTU_2048,
    GRH_BYTES = 40,
    ROUTER_LID = 99,
    DEFAULT_PKEY = 0xffff,
};

// rules.c

// Ends the process with the rule's name unless `holds`.
#define REQUIRE(rule, holds, ...) ((holds) ? (void)0 : broken(rule, __VA_ARGS__))
_Noreturn void broken(const char *rule, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Holds the one global lock until the end of the enclosing block.
#define LOCKED __attribute__((cleanup(unlock))) int locked = lock()
int lock(void);
void unlock(int *);

// The settings, read from the words of $STRICT_DEVICE.
extern struct settings {
    bool iwarp, needs_grh, two_subnets, efa, qp_fails, srq_fails;
} settings;

// events.c

struct event {
    union {
        struct rdma_cm_event cm;
        struct ibv_async_event async;
    };
    uint8_t private_data[UINT8_MAX];
    // Points to the count of events that were read but not acknowledged, in the object that the
    // event is about.
    unsigned *unacknowledged;
    struct event *next;
};

struct events {
    int fd;
    struct event *first;
};

int open_events(struct events *);
struct event *add_event(struct events *, unsigned *unacknowledged);
// Takes the next event. Call it without the lock. Returns null with EAGAIN if there is none and the
// descriptor is non-blocking.
struct event *take_event(struct events *);
// Discards the unread events of an object that is being destroyed. All events that were read must
// have been acknowledged.
void retire_events(struct events *, unsigned *unacknowledged, const char *call);

// adapters.c

struct adapter {
    struct ibv_device verbs;
    const char *interface, *ip;
    uint16_t lid, pkeys[2];
    uint8_t reads;
};
extern struct adapter adapters[ADAPTERS];

struct context {
    struct ibv_context verbs;
    struct events async;
    unsigned users;
    uint32_t newest_qp;
};

struct domain {
    struct ibv_pd verbs;
    unsigned users;
};

#define ADAPTER(object) ((struct adapter *)(object)->context->device)
#define CONTEXT(object) ((struct context *)(object)->context)
#define DOMAIN(object) ((struct domain *)(object)->pd)

// addresses.c

struct handle {
    struct ibv_ah verbs;
    struct ibv_ah_attr route;
};

union ibv_gid gid_of(const struct adapter *);
// Returns the path between two adapters, as a subnet manager would give it.
struct ibv_ah_attr route_between(const struct adapter *from, const struct adapter *to);
void check_route(const struct ibv_ah_attr *, const struct adapter *from, const struct adapter *to);

// memory.c

// Returns a pointer to the bytes, if `key` gives these access rights to them.
void *reach(struct ibv_pd *, uint32_t key, uint64_t address, size_t bytes, int rights);

// receives.c

struct receive {
    uint64_t id;
    struct ibv_sge segment;
};

// A slot is taken by a message, and freed only when its completion is polled.
struct receives {
    struct receive *ring;
    unsigned depth, posted, taken, freed;
};

struct shared_queue {
    struct ibv_srq verbs;
    struct receives receives;
    unsigned users, unacknowledged;
};

struct receives new_receives(unsigned depth);
int post_receives(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **bad);
int post_shared_receives(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **bad);

// queue_pairs.c

struct request {
    struct ibv_send_wr wr;
    struct ibv_sge segment;
    struct ibv_ah_attr route;
    uint8_t inlined[MOST_INLINE];
};

struct pair {
    struct ibv_qp verbs;
    struct ibv_qp_attr attr;
    // A slot is freed only when its own completion, or a later one, is polled.
    struct request *sends;
    unsigned posted, done, freed;
    struct receives own, *receives;
    unsigned unacknowledged;
    // On iWARP, an end that accepted may not send until it has received a message.
    bool must_listen;
    // The request at `done` is a write of which only the last packet has landed.
    bool is_half_placed;
    struct pair *next;
};
extern struct pair *pairs;

struct pair *find_pair(uint32_t number);

// sends.c

int post_sends(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **bad);
struct ibv_sge only_segment(const struct ibv_sge *list, int count);
bool is_fetch(enum ibv_wr_opcode);

// completions.c

struct completion {
    struct ibv_wc wc;
    struct pair *pair;
    // For a send, the value that the queue pair's `freed` takes when this completion is polled.
    unsigned frees;
};

struct queue {
    struct ibv_cq verbs;
    struct completion *ring;
    unsigned added, taken, users, unacknowledged;
    bool is_armed;
};

void complete(struct pair *, struct ibv_wc);
void forget_completions(struct ibv_cq *, struct pair *);
int poll_queue(struct ibv_cq *, int room, struct ibv_wc *);
int arm_queue(struct ibv_cq *, int solicited_only);

// wire.c

// Carries out as many of the queued requests as it can.
void advance(struct pair *);
void advance_all(void);
void enter_error(struct pair *);

// failures.c

void fail_if_asked(struct pair *);
