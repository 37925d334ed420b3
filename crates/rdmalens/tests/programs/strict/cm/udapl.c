// The functions that only uDAPL's cma provider calls. That provider lets librdmacm manage devices
// and queue pairs.
#include "id.h"

struct ibv_context *shared_context(struct adapter *adapter) {
    static struct ibv_context *contexts[ADAPTERS];
    struct ibv_context **context = &contexts[adapter - adapters];
    return *context = *context ?: ibv_open_device(&adapter->verbs);
}

static uint16_t default_partition(const struct adapter *adapter) {
    return adapter->pkeys[0] == DEFAULT_PKEY ? 0 : 1;
}

int rdma_create_qp(struct rdma_cm_id *cm, struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    if (cm->verbs != pd->context) return FAIL(EINVAL);
    if (!(cm->qp = ibv_create_qp(pd, init))) return -1;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .pkey_index = default_partition(ADAPTER(pd)),
    };
    int mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    return ibv_modify_qp(cm->qp, &attr, mask);
}

void rdma_destroy_qp(struct rdma_cm_id *cm) {
    ibv_destroy_qp(cm->qp);
    cm->qp = NULL;
}

__be16 rdma_get_dst_port(struct rdma_cm_id *cm) { return cm->route.addr.dst_sin.sin_port; }
