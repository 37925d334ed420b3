// Event queues that are read through a file descriptor: for asynchronous events, completions and
// rdma_cm.
#include "strict.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

int open_events(struct events *events) {
    return events->fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
}

struct event *add_event(struct events *events, unsigned *unacknowledged) {
    struct event **end = &events->first;
    while (*end) end = &(*end)->next;
    *end = NEW(struct event);
    (*end)->unacknowledged = unacknowledged;
    eventfd_write(events->fd, 1);
    return *end;
}

static struct event *unlink_event(struct events *events, struct event **link) {
    struct event *event = *link;
    eventfd_t one;
    eventfd_read(events->fd, &one);
    *link = event->next;
    return event;
}

struct event *take_event(struct events *events) {
    do {
        LOCKED;
        if (events->first) {
            ++*events->first->unacknowledged;
            return unlink_event(events, &events->first);
        }
    } while (!(fcntl(events->fd, F_GETFL) & O_NONBLOCK) &&
             poll(&(struct pollfd){.fd = events->fd, .events = POLLIN}, 1, -1));
    errno = EAGAIN;
    return NULL;
}

void retire_events(struct events *events, unsigned *unacknowledged, const char *call) {
    REQUIRE("event-acknowledgement", !*unacknowledged, "%s would wait for ever", call);
    for (struct event **link = &events->first; *link;) {
        if ((*link)->unacknowledged == unacknowledged) free(unlink_event(events, link));
        else link = &(*link)->next;
    }
}
