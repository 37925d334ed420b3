// Completion queues, which hold exactly what was asked for, and their channels.
#include "strict.h"

#include <sched.h>
#include <unistd.h>

struct channel {
    struct ibv_comp_channel verbs;
    struct events events;
};

static struct events *events_of(struct ibv_comp_channel *channel) {
    return &((struct channel *)channel)->events;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct channel *channel = NEW(struct channel);
    channel->verbs = (struct ibv_comp_channel){context, open_events(&channel->events), 0};
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    LOCKED;
    REQUIRE("destroy-order", !channel->refcnt, "the channel is in use");
    close(channel->fd);
    free(channel);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *tag,
                             struct ibv_comp_channel *channel, int vector) {
    LOCKED;
    if (depth < 1 || depth > MOST_COMPLETIONS || vector) return errno = EINVAL, NULL;
    struct queue *queue = NEW(struct queue);
    queue->verbs =
        (struct ibv_cq){.context = context, .channel = channel, .cq_context = tag, .cqe = depth};
    queue->ring = calloc(depth, sizeof *queue->ring);
    if (channel) channel->refcnt++;
    CONTEXT(&queue->verbs)->users++;
    return &queue->verbs;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
    LOCKED;
    struct queue *queue = (struct queue *)cq;
    REQUIRE("destroy-order", !queue->users, "the completion queue is in use");
    if (cq->channel) {
        retire_events(events_of(cq->channel), &queue->unacknowledged, "ibv_destroy_cq");
        cq->channel->refcnt--;
    }
    CONTEXT(cq)->users--;
    free(queue->ring);
    free(queue);
    return 0;
}

void complete(struct pair *pair, struct ibv_wc wc) {
    struct ibv_cq *cq = wc.opcode & IBV_WC_RECV ? pair->verbs.recv_cq : pair->verbs.send_cq;
    struct queue *queue = (struct queue *)cq;
    REQUIRE("completion-overrun", queue->added - queue->taken < (unsigned)cq->cqe,
            "a queue of %d is full", cq->cqe);
    wc.qp_num = pair->verbs.qp_num;
    queue->ring[queue->added++ % cq->cqe] = (struct completion){wc, pair, pair->done};
    if (queue->is_armed && cq->channel)
        add_event(events_of(cq->channel), &queue->unacknowledged)->async.element.cq = cq;
    queue->is_armed = false;
}

static struct ibv_wc reap(const struct completion *completion) {
    struct ibv_wc wc = completion->wc;
    if (wc.opcode & IBV_WC_RECV) completion->pair->receives->freed++;
    else completion->pair->freed = completion->frees;
    // Only these fields of a failed completion mean anything.
    if (wc.status) wc = (struct ibv_wc){.wr_id = wc.wr_id, .status = wc.status, .qp_num = wc.qp_num};
    return wc;
}

void forget_completions(struct ibv_cq *cq, struct pair *pair) {
    struct queue *queue = (struct queue *)cq;
    unsigned kept = queue->taken;
    for (unsigned at = queue->taken; at != queue->added; at++) {
        struct completion *completion = &queue->ring[at % cq->cqe];
        if (completion->pair == pair) reap(completion);
        else queue->ring[kept++ % cq->cqe] = *completion;
    }
    queue->added = kept;
}

int poll_queue(struct ibv_cq *cq, int room, struct ibv_wc *out) {
    struct queue *queue = (struct queue *)cq;
    int count = 0;
    {
        LOCKED;
        while (count < room && queue->taken != queue->added)
            out[count++] = reap(&queue->ring[queue->taken++ % cq->cqe]);
    }
    // Yield, because the other end may need this CPU to make progress.
    if (!count) sched_yield();
    return count;
}

int arm_queue(struct ibv_cq *cq, int solicited_only) {
    LOCKED;
    ((struct queue *)cq)->is_armed = !solicited_only;
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **tag) {
    struct event *event = take_event(events_of(channel));
    if (!event) return -1;
    *cq = event->async.element.cq;
    *tag = (*cq)->cq_context;
    free(event);
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {
    LOCKED;
    ((struct queue *)cq)->unacknowledged -= count;
}
