// The checks that a request must pass before it enters a send queue.
#include "strict.h"

bool is_fetch(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
           opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

struct ibv_sge only_segment(const struct ibv_sge *list, int count) {
    REQUIRE("segments", count == 0 || count == 1, "a request has %d", count);
    REQUIRE("segments", count == 0 || list->length, "to some adapters a length of 0 means 2 GiB");
    return count ? *list : (struct ibv_sge){0};
}

static bool has_operation(const struct ibv_qp *qp, enum ibv_wr_opcode opcode) {
    if (settings.iwarp)
        return opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ;
    if (qp->qp_type == IBV_QPT_UD) return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    return qp->qp_type == IBV_QPT_RC || !is_fetch(opcode);
}

static void check(const struct pair *pair, const struct ibv_send_wr *wr) {
    const struct ibv_qp *qp = &pair->verbs;
    REQUIRE("state", qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR,
            "a send was posted ahead of RTS");
    REQUIRE("operation", has_operation(qp, wr->opcode), "there is no opcode %d here", wr->opcode);
    REQUIRE("send-queue-full", pair->posted - pair->freed < pair->attr.cap.max_send_wr,
            "none of %u slots has been freed by a polled completion", pair->attr.cap.max_send_wr);
    REQUIRE("iwarp-first-message", !pair->must_listen, "the accepting end sent first");
    // The device cannot see a program read a half-written buffer, but it can see the reply that the
    // program then posts.
    const struct pair *peer = find_pair(pair->attr.dest_qp_num);
    REQUIRE("write-order", !(peer && peer->is_half_placed && wr->opcode == IBV_WR_RDMA_WRITE),
            "a write was answered when only its last packet had landed");
}

int post_sends(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    LOCKED;
    (void)bad;
    struct pair *pair = (struct pair *)qp;
    for (; wr; wr = wr->next) {
        check(pair, wr);
        struct request *request = &pair->sends[pair->posted++ % pair->attr.cap.max_send_wr];
        request->wr = *wr;
        request->segment = only_segment(wr->sg_list, wr->num_sge);
        size_t bytes = request->segment.length;
        if (wr->send_flags & IBV_SEND_INLINE) {
            REQUIRE("inline-size", bytes <= pair->attr.cap.max_inline_data && !is_fetch(wr->opcode),
                    "%zu bytes, where %u were asked for", bytes, pair->attr.cap.max_inline_data);
            memcpy(request->inlined, (void *)(uintptr_t)request->segment.addr, bytes);
        }
        if (qp->qp_type == IBV_QPT_UD) {
            REQUIRE("datagram-size", bytes <= PACKET_BYTES, "%zu bytes exceed the MTU", bytes);
            request->route = ((struct handle *)wr->wr.ud.ah)->route;
        }
        fail_if_asked(pair);
    }
    advance(pair);
    return 0;
}
