// The stand-in librdmacm's connection id.
#pragma once
#include "strict.h"

enum stage { IDLE, ROUTED, LISTENING, ASKING, ASKED, ANSWERED, CONNECTED, HANGING_UP, HUNG_UP_ON, ENDED };

struct id {
    struct rdma_cm_id cm;
    enum stage stage;
    struct adapter *adapter, *far_adapter;
    struct id *peer, *next;
    // What each end put in the handshake.
    struct rdma_conn_param ours, theirs;
    uint32_t psn, their_psn;
    uint8_t traffic_class;
    unsigned unacknowledged;
};

#define FAIL(error) (errno = (error), -1)

struct event *tell(struct id *, enum rdma_cm_event_type, int status);
// Returns the id that listens at the destination address of the given id.
struct id *find_listener(const struct id *);
// Tells the other end, if there is one, that this id is disconnecting.
void abandon(struct id *);
// Makes a queue pair ready to send, if the caller left it in the id for the library to manage.
void start_managed_pair(struct id *, uint8_t incoming_reads, uint8_t outgoing_reads);
void start_iwarp_pair(struct id *, bool has_accepted);
// Returns the device context that the library opened, which all of its ids share.
struct ibv_context *shared_context(struct adapter *);
