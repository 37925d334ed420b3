// Carries out requests. Each runs inside the call that makes it possible, so completions come as
// early as they could on any hardware.
#include "strict.h"

#include <stdatomic.h>

enum outcome { DONE, WAITS, UNANSWERED };

static bool has_waiting;

static void check_path(const struct pair *from, const struct pair *to, const struct request *request) {
    const struct ibv_qp_attr *ours = &from->attr, *theirs = &to->attr;
    const struct adapter *here = ADAPTER(&from->verbs), *there = ADAPTER(&to->verbs);
    bool is_ud = from->verbs.qp_type == IBV_QPT_UD;
    check_route(is_ud ? &request->route : &ours->ah_attr, here, there);
    REQUIRE("address", here->pkeys[ours->pkey_index] == there->pkeys[theirs->pkey_index],
            "the ends are in different partitions");
    REQUIRE("ends-agree", from->verbs.qp_type == to->verbs.qp_type, "the types differ");
    if (is_ud) {
        REQUIRE("address", request->wr.wr.ud.remote_qkey == theirs->qkey, "the Q_Key is wrong");
        return;
    }
    REQUIRE("ends-agree",
            theirs->dest_qp_num == from->verbs.qp_num && ours->sq_psn == theirs->rq_psn &&
                ours->path_mtu == theirs->path_mtu,
            "the queue pair number, first PSN or path MTU differs");
    // Acknowledgements go back by the other end's own route.
    if (from->verbs.qp_type == IBV_QPT_RC) check_route(&theirs->ah_attr, there, here);
}

static uint8_t *local(const struct pair *pair, struct ibv_sge segment, int rights) {
    return reach(pair->verbs.pd, segment.lkey, segment.addr, segment.length, rights);
}

static uint8_t *remote(const struct pair *to, uint32_t key, uint64_t address, size_t bytes, int right) {
    REQUIRE("memory-access", to->attr.qp_access_flags & right, "the queue pair lacks right %#x", right);
    return reach(to->verbs.pd, key, address, bytes, right);
}

static void fetch(const struct pair *from, const struct pair *to, const struct request *request) {
    const struct ibv_send_wr *wr = &request->wr;
    size_t bytes = request->segment.length;
    REQUIRE("read-depth",
            from->attr.max_rd_atomic && from->attr.max_rd_atomic <= to->attr.max_dest_rd_atomic,
            "%u may be in flight, and the other end has room for %u", from->attr.max_rd_atomic,
            to->attr.max_dest_rd_atomic);
    // iWARP delivers a read's answer as a write.
    int rights = IBV_ACCESS_LOCAL_WRITE | (settings.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
    uint8_t *sink = local(from, request->segment, rights);
    if (wr->opcode == IBV_WR_RDMA_READ) {
        uint64_t address = wr->wr.rdma.remote_addr;
        memcpy(sink, remote(to, wr->wr.rdma.rkey, address, bytes, IBV_ACCESS_REMOTE_READ), bytes);
        return;
    }
    uint64_t address = wr->wr.atomic.remote_addr;
    REQUIRE("memory-access", bytes == 8 && address % 8 == 0, "an atomic needs 8 aligned bytes");
    uint64_t *word = (uint64_t *)remote(to, wr->wr.atomic.rkey, address, 8, IBV_ACCESS_REMOTE_ATOMIC);
    memcpy(sink, word, 8);
    if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) *word += wr->wr.atomic.compare_add;
    else if (*word == wr->wr.atomic.compare_add) *word = wr->wr.atomic.swap;
}

static enum outcome place(struct pair *from, const struct pair *to, const struct request *request,
                          const uint8_t *data) {
    const struct ibv_send_wr *wr = &request->wr;
    size_t bytes = request->segment.length;
    uint32_t key = wr->wr.rdma.rkey;
    uint8_t *target = remote(to, key, wr->wr.rdma.remote_addr, bytes, IBV_ACCESS_REMOTE_WRITE);
    if (!bytes) return DONE;
    // Hardware may place packets in any order. So only the last packet is placed now, and the
    // others wait for a completion or a later request.
    from->is_half_placed = bytes > PACKET_BYTES && wr->opcode == IBV_WR_RDMA_WRITE &&
                           !(wr->send_flags & IBV_SEND_SIGNALED) && from->done + 1 == from->posted;
    size_t start = from->is_half_placed ? bytes - PACKET_BYTES : 0;
    memcpy(target + start, data + start, bytes - start - 1);
    atomic_thread_fence(memory_order_release);
    target[bytes - 1] = data[bytes - 1];
    return from->is_half_placed ? WAITS : DONE;
}

static void add_header(const struct pair *from, const struct pair *to, const struct request *request,
                       uint8_t *landing, struct ibv_wc *wc) {
    const struct adapter *here = ADAPTER(&from->verbs);
    // With no GRH, the room for one is undefined.
    memset(landing, 0xa5, GRH_BYTES);
    if (request->route.is_global) {
        memcpy(landing, &(struct ibv_grh){.sgid = gid_of(here), .dgid = request->route.grh.dgid},
               GRH_BYTES);
        wc->wc_flags |= IBV_WC_GRH;
    }
    wc->byte_len += GRH_BYTES;
    wc->src_qp = from->verbs.qp_num;
    wc->slid = route_between(ADAPTER(&to->verbs), here).dlid;
    wc->sl = request->route.sl;
}

// Delivers a send, or a write with immediate data, to the responder's receive queue.
static enum outcome deliver(struct pair *from, struct pair *to, const struct request *request,
                            const uint8_t *data) {
    struct receives *queue = to->receives;
    if (queue->taken == queue->posted) {
        if (from->verbs.qp_type != IBV_QPT_RC) return DONE;
        REQUIRE("no-receive", !settings.iwarp && from->attr.rnr_retry == 7,
                "a message found no receive, and the connection does not wait for one");
        return WAITS;
    }
    struct receive receive = queue->ring[queue->taken++ % queue->depth];
    size_t bytes = request->segment.length;
    struct ibv_wc wc = {.wr_id = receive.id, .opcode = IBV_WC_RECV, .byte_len = bytes};
    if (request->wr.opcode != IBV_WR_SEND) {
        wc.wc_flags = IBV_WC_WITH_IMM;
        wc.imm_data = request->wr.imm_data;
    }
    if (request->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
        place(from, to, request, data);
    } else {
        size_t header = from->verbs.qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
        REQUIRE(header ? "datagram-header" : "receive-size", header + bytes <= receive.segment.length,
                "%zu and %zu bytes do not fit in %u", header, bytes, receive.segment.length);
        uint8_t *landing = local(to, receive.segment, IBV_ACCESS_LOCAL_WRITE);
        if (header) add_header(from, to, request, landing, &wc);
        memcpy(landing + header, data, bytes);
    }
    complete(to, wc);
    return DONE;
}

static enum outcome carry(struct pair *from, const struct request *request) {
    const struct ibv_send_wr *wr = &request->wr;
    bool is_rc = from->verbs.qp_type == IBV_QPT_RC, is_ud = from->verbs.qp_type == IBV_QPT_UD;
    struct pair *to = find_pair(is_ud ? wr->wr.ud.remote_qpn : from->attr.dest_qp_num);
    if (!to || to->verbs.state == IBV_QPS_ERR) return is_rc ? UNANSWERED : DONE;
    if (to->verbs.state < IBV_QPS_RTR) return is_rc ? WAITS : DONE;
    if (!settings.iwarp) check_path(from, to, request);
    to->must_listen = false;
    if (is_fetch(wr->opcode)) return fetch(from, to, request), DONE;
    const uint8_t *data =
        wr->send_flags & IBV_SEND_INLINE ? request->inlined : local(from, request->segment, 0);
    return (wr->opcode == IBV_WR_RDMA_WRITE ? place(from, to, request, data)
                                            : deliver(from, to, request, data));
}

void advance(struct pair *pair) {
    while (pair->done != pair->posted) {
        const struct request *request = &pair->sends[pair->done % pair->attr.cap.max_send_wr];
        struct ibv_wc wc = {.wr_id = request->wr.wr_id, .status = IBV_WC_WR_FLUSH_ERR};
        if (pair->verbs.state != IBV_QPS_ERR) {
            enum outcome outcome = carry(pair, request);
            has_waiting |= outcome == WAITS;
            if (outcome == WAITS) return;
            wc.status = outcome == DONE ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
        }
        pair->done++;
        // A failed request completes even if it was not signalled.
        if (wc.status || request->wr.send_flags & IBV_SEND_SIGNALED) complete(pair, wc);
        if (wc.status == IBV_WC_RETRY_EXC_ERR) enter_error(pair);
    }
}

void advance_all(void) {
    if (!has_waiting) return;
    has_waiting = false;
    for (struct pair *pair = pairs; pair; pair = pair->next) advance(pair);
}

void enter_error(struct pair *pair) {
    struct receives *queue = &pair->own;
    pair->verbs.state = IBV_QPS_ERR;
    pair->is_half_placed = false;
    advance(pair);
    while (queue->taken != queue->posted) {
        uint64_t id = queue->ring[queue->taken++ % queue->depth].id;
        complete(pair, (struct ibv_wc){.wr_id = id, .status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV});
    }
}
