// Connecting and disconnecting, with the events that each kind of fabric gives.
#include "id.h"

// InfiniBand's limits on private data in bytes, and its reasons for a rejection.
enum { IN_REQUEST = 56, IN_REPLY = 196, IN_REJECT = 148, IN_UD_REQUEST = 180, IN_UD_REPLY = 136 };
enum { NO_LISTENER = 8, BY_CONSUMER = 28 };

static bool is_datagram(const struct id *id) { return id->cm.ps == RDMA_PS_UDP; }

static void take_offer(struct id *id, const struct rdma_conn_param *offer, unsigned room) {
    REQUIRE("operation", !settings.iwarp || !is_datagram(id), "iWARP has only RC");
    REQUIRE("private-data", settings.iwarp || offer->private_data_len <= room,
            "%u bytes, where %u fit", offer->private_data_len, room);
    REQUIRE("read-depth",
            is_datagram(id) || (offer->responder_resources <= id->adapter->reads &&
                                offer->initiator_depth <= id->adapter->reads),
            "%s allows %u", id->adapter->verbs.name, id->adapter->reads);
    id->ours = *offer;
    if (id->cm.qp) id->ours.qp_num = id->cm.qp->qp_num;
}

// InfiniBand pads private data to the full size of its field.
static struct event *pass_offer(struct id *from, enum rdma_cm_event_type type, unsigned room) {
    struct id *to = from->peer;
    struct event *event = tell(to, type, 0);
    to->theirs = from->ours;
    to->their_psn = from->psn;
    memcpy(event->private_data, from->ours.private_data, from->ours.private_data_len);
    struct rdma_conn_param *seen = &event->cm.param.conn;
    if (!is_datagram(to)) {
        *seen = from->ours;
        seen->responder_resources = from->ours.initiator_depth;
        seen->initiator_depth = from->ours.responder_resources;
    }
    seen->private_data = event->private_data;
    seen->private_data_len = settings.iwarp ? from->ours.private_data_len : room;
    return event;
}

static void refuse(struct id *id, int reason) {
    id->stage = ENDED;
    if (is_datagram(id)) tell(id, RDMA_CM_EVENT_UNREACHABLE, reason == NO_LISTENER ? 1 : 2);
    else tell(id, RDMA_CM_EVENT_REJECTED, settings.iwarp ? -ECONNREFUSED : reason);
}

static void part(struct id *id) {
    id->stage = ENDED;
    if (id->peer) id->peer->peer = NULL;
    id->peer = NULL;
}

int rdma_connect(struct rdma_cm_id *cm, struct rdma_conn_param *offer) {
    LOCKED;
    struct id *id = (struct id *)cm, *listener = find_listener(id);
    unsigned room = is_datagram(id) ? IN_UD_REQUEST : IN_REQUEST;
    REQUIRE("state", id->stage == ROUTED, "rdma_connect needs a resolved route");
    take_offer(id, offer, room);
    if (!listener) return refuse(id, NO_LISTENER), 0;
    struct rdma_cm_id *made;
    rdma_create_id(listener->cm.channel, &made, listener->cm.context, cm->ps);
    made->route.addr.src_sin = cm->route.addr.dst_sin;
    made->route.addr.dst_sin = cm->route.addr.src_sin;
    struct id *callee = id->peer = (struct id *)made;
    callee->peer = id;
    callee->adapter = id->far_adapter;
    made->verbs = shared_context(callee->adapter);
    made->port_num = 1;
    callee->far_adapter = id->adapter;
    callee->traffic_class = id->traffic_class;
    callee->stage = ASKED;
    id->stage = ASKING;
    pass_offer(id, RDMA_CM_EVENT_CONNECT_REQUEST, room)->cm.listen_id = &listener->cm;
    return 0;
}

static void establish(struct id *caller) {
    caller->stage = caller->peer->stage = CONNECTED;
    tell(caller->peer, RDMA_CM_EVENT_ESTABLISHED, 0);
}

static void accept_datagram(struct id *id) {
    struct rdma_ud_param *reply = &pass_offer(id, RDMA_CM_EVENT_ESTABLISHED, IN_UD_REPLY)->cm.param.ud;
    reply->ah_attr = route_between(id->far_adapter, id->adapter);
    reply->qp_num = id->ours.qp_num;
    reply->qkey = RDMA_UDP_QKEY;
    part(id);
}

int rdma_accept(struct rdma_cm_id *cm, struct rdma_conn_param *offer) {
    LOCKED;
    struct id *id = (struct id *)cm, *caller = id->peer;
    take_offer(id, offer, is_datagram(id) ? IN_UD_REPLY : IN_REPLY);
    if (id->stage != ASKED || !caller) return FAIL(EINVAL);
    if (is_datagram(id)) return accept_datagram(id), 0;
    start_managed_pair(id, offer->responder_resources, offer->initiator_depth);
    // The connection is complete, unless this is InfiniBand and the caller changes its queue pair's
    // state itself.
    bool is_done = settings.iwarp || caller->cm.qp;
    pass_offer(id, is_done ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, IN_REPLY);
    id->stage = caller->stage = ANSWERED;
    if (settings.iwarp) {
        start_iwarp_pair(id, true);
        start_iwarp_pair(caller, false);
    } else {
        start_managed_pair(caller, offer->initiator_depth, offer->responder_resources);
    }
    if (is_done) establish(caller);
    return 0;
}

int rdma_establish(struct rdma_cm_id *cm) {
    LOCKED;
    struct id *id = (struct id *)cm;
    if (id->stage != ANSWERED || cm->qp) return FAIL(EINVAL);
    return establish(id), 0;
}

int rdma_reject(struct rdma_cm_id *cm, const void *data, uint8_t bytes) {
    LOCKED;
    (void)data;
    REQUIRE("private-data", settings.iwarp || bytes <= IN_REJECT, "%u bytes in a reject", bytes);
    if (((struct id *)cm)->stage != ASKED) return FAIL(EINVAL);
    return abandon((struct id *)cm), 0;
}

static void close_iwarp(struct id *id) {
    struct pair *pair = find_pair(id->ours.qp_num);
    if (pair) enter_error(pair);
    id->stage = ENDED;
}

void abandon(struct id *id) {
    struct id *peer = id->peer;
    if (peer && peer->stage < CONNECTED) {
        if (!is_datagram(id) || peer->stage == ASKING) refuse(peer, BY_CONSUMER);
    } else if (peer && peer->stage != HUNG_UP_ON) {
        tell(peer, RDMA_CM_EVENT_DISCONNECTED, 0);
        peer->stage = HUNG_UP_ON;
        if (settings.iwarp) close_iwarp(id), close_iwarp(peer);
    }
    part(id);
}

// On InfiniBand, the end that disconnects gets no event until the other end has answered.
int rdma_disconnect(struct rdma_cm_id *cm) {
    LOCKED;
    struct id *id = (struct id *)cm;
    if (id->stage < CONNECTED || id->stage == ENDED) return FAIL(EINVAL);
    if (cm->qp) enter_error((struct pair *)cm->qp);
    if (settings.iwarp) {
        tell(id, RDMA_CM_EVENT_DISCONNECTED, 0);
        abandon(id);
    } else if (id->stage == HUNG_UP_ON) {
        abandon(id);
    } else if (id->stage == CONNECTED) {
        tell(id->peer, RDMA_CM_EVENT_DISCONNECTED, 0);
        id->peer->stage = HUNG_UP_ON;
        id->stage = HANGING_UP;
    }
    return 0;
}
