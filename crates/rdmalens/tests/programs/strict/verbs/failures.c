// Asynchronous errors, which come only when the settings ask for one.
#include "strict.h"

// Fails the first adapter's newest queue pair. It does not belong to the first thread, so errors on
// other threads get tested.
void fail_if_asked(struct pair *pair) {
    struct ibv_qp *qp = &pair->verbs;
    struct context *context = CONTEXT(qp);
    // A queue pair with a single slot belongs to a connect test, and sends only once.
    if (pair->posted != (pair->attr.cap.max_send_wr == 1 ? 1 : 5)) return;
    if (ADAPTER(qp) != adapters || qp->qp_num != context->newest_qp) return;
    if (settings.qp_fails) {
        add_event(&context->async, &pair->unacknowledged)->async =
            (struct ibv_async_event){.event_type = IBV_EVENT_QP_FATAL, .element.qp = qp};
        enter_error(pair);
    } else if (settings.srq_fails && qp->srq) {
        add_event(&context->async, &((struct shared_queue *)qp->srq)->unacknowledged)->async =
            (struct ibv_async_event){.event_type = IBV_EVENT_SRQ_ERR, .element.srq = qp->srq};
        enter_error(pair);
    }
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *out) {
    struct event *event = take_event(&((struct context *)context)->async);
    if (!event) return -1;
    *out = event->async;
    free(event);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    LOCKED;
    if (event->event_type == IBV_EVENT_SRQ_ERR)
        ((struct shared_queue *)event->element.srq)->unacknowledged--;
    else
        ((struct pair *)event->element.qp)->unacknowledged--;
}
