// The attributes of a queue pair that the connection handshake decides.
#include "id.h"

int rdma_init_qp_attr(struct rdma_cm_id *cm, struct ibv_qp_attr *attr, int *mask) {
    LOCKED;
    struct id *id = (struct id *)cm;
    enum ibv_qp_state state = attr->qp_state;
    *attr = (struct ibv_qp_attr){.qp_state = state};
    // On iWARP, the connection manager moves the queue pair to RTS itself.
    if (settings.iwarp) {
        attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        *mask = state == IBV_QPS_RTS ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS;
        return 0;
    }
    if (id->stage != ASKED && id->stage != ANSWERED) return FAIL(EINVAL);
    if (state == IBV_QPS_RTR) {
        attr->ah_attr = route_between(id->adapter, id->far_adapter);
        attr->ah_attr.grh.traffic_class = id->traffic_class;
        attr->path_mtu = (enum ibv_mtu)PORT_MTU;
        attr->dest_qp_num = id->theirs.qp_num;
        attr->rq_psn = id->their_psn;
        // This is what the other end asked for, which may be more than this adapter allows.
        attr->max_dest_rd_atomic = id->theirs.initiator_depth;
        *mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        return 0;
    }
    attr->sq_psn = id->psn;
    attr->timeout = 19;
    attr->retry_cnt = (id->stage == ASKED ? id->theirs : id->ours).retry_count;
    attr->rnr_retry = id->theirs.rnr_retry_count;
    attr->max_rd_atomic = id->theirs.responder_resources;
    *mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC;
    return 0;
}

void start_managed_pair(struct id *id, uint8_t incoming_reads, uint8_t outgoing_reads) {
    for (enum ibv_qp_state state = IBV_QPS_RTR; id->cm.qp && state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attr = {.qp_state = state};
        int mask;
        rdma_init_qp_attr(&id->cm, &attr, &mask);
        attr.max_dest_rd_atomic = incoming_reads;
        attr.max_rd_atomic = outgoing_reads;
        ibv_modify_qp(id->cm.qp, &attr, mask);
    }
}

void start_iwarp_pair(struct id *id, bool has_accepted) {
    struct pair *pair = find_pair(id->ours.qp_num);
    REQUIRE("state", pair, "iWARP needs the queue pair that the handshake named");
    uint8_t wanted = id->ours.initiator_depth, allowed = id->theirs.responder_resources;
    pair->attr.dest_qp_num = id->theirs.qp_num;
    pair->attr.max_rd_atomic = wanted < allowed ? wanted : allowed;
    pair->attr.max_dest_rd_atomic = id->ours.responder_resources;
    pair->must_listen = has_accepted;
    pair->verbs.state = IBV_QPS_RTS;
}
