// Ids, their addresses and their events.
#include "id.h"

#include <arpa/inet.h>
#include <unistd.h>

struct channel {
    struct rdma_event_channel cm;
    struct events events;
};

static struct id *ids;

static struct events *events_of(struct rdma_event_channel *channel) {
    return &((struct channel *)channel)->events;
}

struct rdma_event_channel *rdma_create_event_channel(void) {
    struct channel *channel = NEW(struct channel);
    channel->cm.fd = open_events(&channel->events);
    return &channel->cm;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel) {
    LOCKED;
    for (struct id *id = ids; id; id = id->next)
        REQUIRE("destroy-order", id->cm.channel != channel, "the event channel is in use");
    close(channel->fd);
    free(channel);
}

struct event *tell(struct id *id, enum rdma_cm_event_type type, int status) {
    struct event *event = add_event(events_of(id->cm.channel), &id->unacknowledged);
    event->cm = (struct rdma_cm_event){.id = &id->cm, .event = type, .status = status};
    return event;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **out) {
    *out = (struct rdma_cm_event *)take_event(events_of(channel));
    return *out ? 0 : -1;
}

int rdma_ack_cm_event(struct rdma_cm_event *event) {
    LOCKED;
    --*((struct event *)event)->unacknowledged;
    free(event);
    return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **out, void *tag,
                   enum rdma_port_space space) {
    LOCKED;
    static uint32_t psns;
    struct id *id = NEW(struct id);
    *id = (struct id){{.channel = channel, .context = tag, .ps = space}, .next = ids, .psn = ++psns};
    *out = &(ids = id)->cm;
    return 0;
}

// Returns the id of a connection request that the listener has not read. The library still owns
// such an id.
static struct rdma_cm_id *unread_request(struct rdma_cm_id *listener) {
    for (struct event *event = events_of(listener->channel)->first; event; event = event->next)
        if (event->cm.listen_id == listener) return event->cm.listen_id = NULL, event->cm.id;
    return NULL;
}

int rdma_destroy_id(struct rdma_cm_id *cm) {
    LOCKED;
    struct id *id = (struct id *)cm, **link = &ids;
    for (struct rdma_cm_id *unread; (unread = unread_request(cm));) rdma_destroy_id(unread);
    retire_events(events_of(cm->channel), &id->unacknowledged, "rdma_destroy_id");
    abandon(id);
    while (*link != id) link = &(*link)->next;
    *link = id->next;
    free(id);
    return 0;
}

static struct adapter *adapter_at(const struct sockaddr *address) {
    for (int i = 0; address->sa_family == AF_INET && i < ADAPTERS; i++)
        if (((struct sockaddr_in *)address)->sin_addr.s_addr == inet_addr(adapters[i].ip))
            return &adapters[i];
    return NULL;
}

int rdma_bind_addr(struct rdma_cm_id *cm, struct sockaddr *address) {
    LOCKED;
    static uint16_t ports = 1024;
    struct sockaddr_in *own = &cm->route.addr.src_sin;
    if (!(((struct id *)cm)->adapter = adapter_at(address))) return FAIL(ENODEV);
    cm->verbs = shared_context(((struct id *)cm)->adapter);
    cm->port_num = 1;
    *own = *(struct sockaddr_in *)address;
    if (!own->sin_port) own->sin_port = htons(++ports);
    return 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *cm) { return cm->route.addr.src_sin.sin_port; }

int rdma_set_option(struct rdma_cm_id *cm, int level, int name, void *value, size_t bytes) {
    if (level != RDMA_OPTION_ID || name != RDMA_OPTION_ID_TOS || bytes != 1) return FAIL(EINVAL);
    ((struct id *)cm)->traffic_class = *(uint8_t *)value;
    return 0;
}

int rdma_listen(struct rdma_cm_id *cm, int backlog) {
    LOCKED;
    (void)backlog;
    ((struct id *)cm)->stage = LISTENING;
    return 0;
}

struct id *find_listener(const struct id *caller) {
    for (struct id *id = ids; id; id = id->next)
        if (id->stage == LISTENING && id->adapter == caller->far_adapter && id->cm.ps == caller->cm.ps &&
            id->cm.route.addr.src_sin.sin_port == caller->cm.route.addr.dst_sin.sin_port)
            return id;
    return NULL;
}

int rdma_resolve_addr(struct rdma_cm_id *cm, struct sockaddr *from, struct sockaddr *to, int ms) {
    LOCKED;
    (void)ms;
    struct id *id = (struct id *)cm;
    if (!id->adapter && rdma_bind_addr(cm, from ?: to)) return -1;
    cm->route.addr.dst_sin = *(struct sockaddr_in *)to;
    if ((id->far_adapter = adapter_at(to))) tell(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
    else tell(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
    return 0;
}

int rdma_resolve_route(struct rdma_cm_id *cm, int ms) {
    LOCKED;
    (void)ms;
    struct id *id = (struct id *)cm;
    REQUIRE("state", id->far_adapter && id->stage == IDLE, "a route needs a resolved address");
    id->stage = ROUTED;
    tell(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
    return 0;
}
