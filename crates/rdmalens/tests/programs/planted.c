/* One bottleneck, planted for the profiler to find.
 *
 *   planted PATTERN            the other end: ready, late (posts receives slowly) or slow (sends slowly)
 *   planted PATTERN ADDRESS    the end that is profiled; see patterns[]
 */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "helper_thread.h"

enum { PORT = 18600, GID = 1, DEPTH = 16, BYTES = 1 << 20, SECONDS = 2 };

struct card { union ibv_gid gid; uint64_t address; uint32_t qpn, rkey; };

static struct ibv_context *device;
static struct ibv_pd *domain;
static struct ibv_comp_channel *channel;
static struct ibv_cq_ex *extended_queue;
static struct ibv_cq *queue;
static struct ibv_qp *pair;
static struct ibv_mr *region;
static struct card theirs;
static char buffer[BYTES];
static int side_channel;
/* A patient run is longer, and its requests outlast a link that is dead for some seconds. */
static int is_patient;

#define NEED(it) do { if (!(it)) { perror(#it); exit(1); } } while (0)

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int goes_on(void) {
    static double end;
    if (!end) end = now() + SECONDS * (is_patient ? 3 : 1);
    return now() < end;
}

static struct ibv_qp *new_pair(void) {
    struct ibv_qp_init_attr_ex shape = {
        .send_cq = queue, .recv_cq = queue, .cap = {64, 64, 1, 1, 0}, .qp_type = IBV_QPT_RC, .pd = domain,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
    struct ibv_qp *made = ibv_create_qp_ex(device, &shape);
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    NEED(made && !ibv_modify_qp(made, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    return made;
}

static void meet(const char *address) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int yes = 1;
    side_channel = socket(AF_INET, SOCK_STREAM, 0);
    if (address) {
        NEED(inet_aton(address, &at.sin_addr) && !connect(side_channel, (void *)&at, sizeof at));
    } else {
        setsockopt(side_channel, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
        NEED(!bind(side_channel, (void *)&at, sizeof at) && !listen(side_channel, 1));
        side_channel = accept(side_channel, NULL, NULL);
    }
    struct card ours = {.address = (uintptr_t)buffer, .qpn = pair->qp_num, .rkey = region->rkey};
    NEED(!ibv_query_gid(device, 1, GID, &ours.gid) && write(side_channel, &ours, sizeof ours) > 0);
    NEED(recv(side_channel, &theirs, sizeof theirs, MSG_WAITALL) > 0);
    struct ibv_qp_attr path = {
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = theirs.qpn, .min_rnr_timer = 18,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = theirs.gid, .sgid_index = GID, .hop_limit = 1}},
        .timeout = is_patient ? 17 : 15, .retry_cnt = 7, .rnr_retry = 7};
    NEED(!ibv_modify_qp(pair, &path, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    path.qp_state = IBV_QPS_RTS;
    NEED(!ibv_modify_qp(pair, &path, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
    NEED(write(side_channel, "", 1) > 0 && read(side_channel, &yes, 1) > 0);
}

static void post(enum ibv_wr_opcode opcode, uint32_t bytes) {
    struct ibv_sge data = {(uintptr_t)buffer, bytes, region->lkey};
    struct ibv_send_wr *bad, request = {.sg_list = &data, .num_sge = 1, .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {theirs.address, theirs.rkey}};
    NEED(!ibv_post_send(pair, &request, &bad));
}

static void post_receive(void) {
    struct ibv_sge data = {(uintptr_t)buffer, 64, region->lkey};
    struct ibv_recv_wr *bad, request = {.sg_list = &data, .num_sge = 1};
    NEED(!ibv_post_recv(pair, &request, &bad));
}

static void spin_for_one(void) {
    struct ibv_wc done;
    while (!ibv_poll_cq(queue, 1, &done)) {}
}

static void sleep_for_one(void) {
    struct ibv_wc done;
    void *tag;
    while (!ibv_req_notify_cq(queue, 0) && !ibv_poll_cq(queue, 1, &done)) {
        NEED(!ibv_get_cq_event(channel, &queue, &tag));
        ibv_ack_cq_events(queue, 1);
    }
}

static void write_one(void) { post(IBV_WR_RDMA_WRITE, 64), sleep_for_one(); }
static void send_one(void) { post(IBV_WR_SEND, 64), sleep_for_one(); }
static void spin(void) { post_receive(), spin_for_one(); }
static void doze(void) { post_receive(), sleep_for_one(); }

static void compute(void) {
    for (volatile int step = 0; step < 5000000; step++) {}
    write_one();
}

static void reregister(void) {
    struct ibv_mr *again = ibv_reg_mr(domain, buffer, BYTES, IBV_ACCESS_LOCAL_WRITE);
    NEED(again && !ibv_dereg_mr(again));
}

static void remake(void) { NEED(!ibv_destroy_qp(new_pair())); }

static void stream(void) {
    static int in_flight;
    for (; in_flight < DEPTH; in_flight++) post(IBV_WR_RDMA_WRITE, 65536);
    sleep_for_one(), in_flight--;
}

/* Exactly 100 writes of 512 bytes, two a post, through the newer calls; then one with a bad key. */
static void extended(void) {
    struct ibv_qp_ex *posts = ibv_qp_to_qp_ex(pair);
    for (int round = 0; round <= 50; round++) {
        ibv_wr_start(posts);
        for (int last = round == 50; last < 2; last++) {
            posts->wr_flags = last ? IBV_SEND_SIGNALED : 0;
            ibv_wr_rdma_write(posts, theirs.rkey + (round == 50), theirs.address);
            ibv_wr_set_sge(posts, region->lkey, (uintptr_t)buffer, 512);
        }
        NEED(!ibv_wr_complete(posts));
        while (ibv_start_poll(extended_queue, &(struct ibv_poll_cq_attr){0})) {}
        ibv_end_poll(extended_queue);
    }
    exit(0);
}

static const struct { const char *name; void (*step)(void); } patterns[] = {
    {"compute", compute}, {"reregister", reregister}, {"remake", remake}, {"spin", spin}, {"doze", doze},
    {"stream", stream}, {"send", send_one}, {"write", write_one}, {"extended", extended},
    {"patient", write_one}};

int main(int count, char **words) {
    struct ibv_device **list = ibv_get_device_list(NULL);
    NEED(count > 1 && list && *list && (device = ibv_open_device(*list)) && (domain = ibv_alloc_pd(device)));
    NEED(region = ibv_reg_mr(domain, buffer, BYTES, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    channel = ibv_create_comp_channel(device);
    NEED(extended_queue = ibv_create_cq_ex(device, &(struct ibv_cq_init_attr_ex){.cqe = 256, .channel = channel}));
    queue = ibv_cq_ex_to_cq(extended_queue), pair = new_pair();
    is_patient = !strcmp(words[1], "patient");
    meet(words[2]);
    start_helper_thread();
    for (size_t at = 0; count > 2 && at < sizeof patterns / sizeof *patterns; at++) {
        while (!strcmp(words[1], patterns[at].name) && goes_on()) patterns[at].step();
    }
    while (count == 2 && !poll(&(struct pollfd){side_channel, POLLIN, 0}, 1, 100)) {
        if (!strcmp(words[1], "late")) post_receive();
        if (!strcmp(words[1], "slow")) post(IBV_WR_SEND, 64);
    }
    return 0;
}
