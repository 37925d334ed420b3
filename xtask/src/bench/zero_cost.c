// A verbs device that does nothing: a signalled send is complete as soon as it is posted. What a
// benchmark spends on it is the benchmark's own cost. Enough for RC write bandwidth, and no more.
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>

// The header hides these two behind macros.
#undef ibv_query_port
#undef ibv_reg_mr

#define RING 32768u
#define NEW(type) ((type *)calloc(1, sizeof(type)))

struct ring {
    struct ibv_cq verbs;
    unsigned added, taken;
    uint64_t ids[RING];
};

static int complete_at_once(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    (void)bad;
    struct ring *ring = (struct ring *)qp->send_cq;
    do {
        if (request->send_flags & IBV_SEND_SIGNALED) ring->ids[ring->added++ % RING] = request->wr_id;
    } while ((request = request->next));
    return 0;
}

static int never_receive(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
    (void)qp, (void)request, (void)bad;
    return 0;
}

static int take_completions(struct ibv_cq *cq, int room, struct ibv_wc *out) {
    struct ring *ring = (struct ring *)cq;
    int count = 0;
    while (count < room && ring->taken != ring->added)
        out[count++] = (struct ibv_wc){.wr_id = ring->ids[ring->taken++ % RING], .opcode = IBV_WC_RDMA_WRITE};
    return count;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device only = {.name = "zero0", .node_type = IBV_NODE_CA};
    static struct ibv_device *list[2] = {&only};
    if (count) *count = 1;
    return list;
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = NEW(struct ibv_context);
    *context = (struct ibv_context){
        .device = device,
        .async_fd = -1,
        .num_comp_vectors = 1,
        .ops = {.post_send = complete_at_once, .post_recv = never_receive, .poll_cq = take_completions},
    };
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    (void)context;
    *attr = (struct ibv_device_attr){
        .phys_port_cnt = 1, .max_qp = 4096, .max_qp_wr = RING / 2, .max_cqe = RING, .max_sge = 1,
        .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *older) {
    (void)context, (void)port;
    // Set the fields one by one, because the caller may have passed the older, shorter struct.
    struct ibv_port_attr *attr = (struct ibv_port_attr *)older;
    attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
    attr->state = IBV_PORT_ACTIVE;
    attr->lid = 1;
    attr->gid_tbl_len = 1;
    attr->active_mtu = attr->max_mtu = IBV_MTU_4096;
    attr->max_msg_sz = 1u << 31;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    (void)context, (void)port, (void)index;
    *gid = (union ibv_gid){0};
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *domain = NEW(struct ibv_pd);
    domain->context = context;
    return domain;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t bytes, int access) {
    (void)access;
    struct ibv_mr *region = NEW(struct ibv_mr);
    *region = (struct ibv_mr){.context = domain->context, .pd = domain, .addr = start, .length = bytes};
    return region;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t bytes, uint64_t iova, unsigned access) {
    (void)iova;
    return ibv_reg_mr(domain, start, bytes, (int)access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *tag, struct ibv_comp_channel *channel,
                             int vector) {
    (void)tag, (void)channel, (void)vector;
    struct ring *ring = NEW(struct ring);
    ring->verbs.context = context;
    ring->verbs.cqe = depth;
    return &ring->verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *attr) {
    static atomic_uint made;
    struct ibv_qp *qp = NEW(struct ibv_qp);
    *qp = (struct ibv_qp){
        .context = domain->context, .pd = domain, .qp_type = attr->qp_type, .qp_num = 2 + made++,
        .send_cq = attr->send_cq, .recv_cq = attr->recv_cq,
    };
    return qp;
}

// The other functions only have to exist. They get different C names, because the header already
// declares the real ones.
#define SUCCEEDS(name) \
    int stand_in_##name(void) __asm__(#name); \
    int stand_in_##name(void) { return 0; }
#define MAKES_NOTHING(name) \
    void *stand_in_##name(void) __asm__(#name); \
    void *stand_in_##name(void) { errno = EOPNOTSUPP; return NULL; }

SUCCEEDS(ibv_free_device_list)
SUCCEEDS(ibv_close_device)
SUCCEEDS(ibv_dealloc_pd)
SUCCEEDS(ibv_dereg_mr)
SUCCEEDS(ibv_destroy_cq)
SUCCEEDS(ibv_modify_qp)
SUCCEEDS(ibv_query_qp)
SUCCEEDS(ibv_destroy_qp)
SUCCEEDS(ibv_destroy_comp_channel)
SUCCEEDS(ibv_destroy_ah)
SUCCEEDS(ibv_destroy_srq)
SUCCEEDS(ibv_get_cq_event)
SUCCEEDS(ibv_ack_cq_events)
SUCCEEDS(ibv_get_async_event)
SUCCEEDS(ibv_ack_async_event)
MAKES_NOTHING(ibv_create_comp_channel)
MAKES_NOTHING(ibv_create_ah)
MAKES_NOTHING(ibv_create_ah_from_wc)
MAKES_NOTHING(ibv_create_srq)
