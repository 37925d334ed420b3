// The two adapters and their limits.
#include "strict.h"

#include <unistd.h>

// The adapters differ in every value that one end might wrongly assume to be the same at the other.
struct adapter adapters[ADAPTERS] = {
    {{.name = "strict0"}, "link0", "127.0.1.1", .lid = 7, {DEFAULT_PKEY, 0x8001}, .reads = 8},
    {{.name = "strict1"}, "link1", "127.0.1.2", .lid = 9, {0x8001, DEFAULT_PKEY}, .reads = 2},
};

struct ibv_device **ibv_get_device_list(int *count) {
    LOCKED;
    struct ibv_device **list = calloc(ADAPTERS + 1, sizeof *list);
    for (int i = 0; i < ADAPTERS; i++) {
        list[i] = &adapters[i].verbs;
        list[i]->transport_type = settings.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    }
    if (count) *count = ADAPTERS;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct context *context = NEW(struct context);
    context->verbs = (struct ibv_context){
        .device = device,
        .async_fd = open_events(&context->async),
        .num_comp_vectors = 1,
        .ops.post_send = post_sends,
        .ops.post_recv = post_receives,
        .ops.post_srq_recv = post_shared_receives,
        .ops.poll_cq = poll_queue,
        .ops.req_notify_cq = arm_queue,
    };
    return &context->verbs;
}

int ibv_close_device(struct ibv_context *context) {
    LOCKED;
    REQUIRE("destroy-order", !((struct context *)context)->users, "the device is in use");
    close(context->async_fd);
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    int reads = ((struct adapter *)context->device)->reads;
    *attr = (struct ibv_device_attr){
        .phys_port_cnt = 1,
        .max_qp = MOST_QPS,
        .max_qp_wr = MOST_REQUESTS,
        .max_srq_wr = settings.iwarp ? 0 : MOST_REQUESTS - 1,
        .max_cqe = MOST_COMPLETIONS,
        .max_sge = 1,
        .max_qp_rd_atom = reads,
        .max_qp_init_rd_atom = reads,
        .atomic_cap = settings.iwarp ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *older) {
    if (port != 1) return EINVAL;
    // Set the fields one by one, because the caller may have passed the older, shorter struct.
    struct ibv_port_attr *attr = (struct ibv_port_attr *)older;
    attr->state = IBV_PORT_ACTIVE;
    attr->active_mtu = attr->max_mtu = (enum ibv_mtu)PORT_MTU;
    attr->max_msg_sz = 1 << 30;
    attr->lid = settings.iwarp ? 0 : ((struct adapter *)context->device)->lid;
    attr->link_layer = settings.iwarp ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    attr->flags = settings.needs_grh ? IBV_QPF_GRH_REQUIRED : 0;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    if (port != 1 || index != 0) return EINVAL;
    *gid = gid_of((struct adapter *)context->device);
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) {
    if (port != 1 || index > 1) return -1;
    *pkey = htobe16(((struct adapter *)context->device)->pkeys[index]);
    return 0;
}

__be64 ibv_get_device_guid(struct ibv_device *device) {
    return gid_of((struct adapter *)device).global.interface_id;
}
