// Making and destroying queue pairs, which get exactly the depths that were asked for.
#include "strict.h"

struct pair *pairs;

struct pair *find_pair(uint32_t number) {
    struct pair *pair = pairs;
    while (pair && pair->verbs.qp_num != number) pair = pair->next;
    return pair;
}

// As on mlx5, max_qp_wr counts blocks of 64 bytes. A request takes several, and more if inline.
static bool fits(const struct ibv_qp_init_attr *init) {
    const struct ibv_qp_cap *cap = &init->cap;
    unsigned header = init->qp_type == IBV_QPT_UD ? 64 : 192;
    unsigned blocks = settings.iwarp ? 1 : (header + 4 + cap->max_inline_data + 63) / 64;
    return cap->max_inline_data <= (settings.iwarp ? MOST_IWARP_INLINE : MOST_INLINE) &&
           cap->max_send_wr <= MOST_REQUESTS / blocks && cap->max_recv_wr <= MOST_REQUESTS &&
           cap->max_send_sge <= 1 && cap->max_recv_sge <= 1;
}

static void count_users(struct ibv_qp *qp, int change) {
    DOMAIN(qp)->users += change;
    ((struct queue *)qp->send_cq)->users += change;
    ((struct queue *)qp->recv_cq)->users += change;
    if (qp->srq) ((struct shared_queue *)qp->srq)->users += change;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    LOCKED;
    static uint32_t numbers = 100;
    REQUIRE("operation", !settings.iwarp || init->qp_type == IBV_QPT_RC, "iWARP has only RC");
    REQUIRE("operation", !settings.efa || init->qp_type == IBV_QPT_UD, "EFA has no RC or UC");
    // A program can learn these limits only by trying, so exceeding them is an ordinary error and
    // not a broken rule.
    if (!fits(init)) return errno = EINVAL, NULL;
    struct pair *pair = NEW(struct pair);
    *pair = (struct pair){
        .verbs = {.context = pd->context, .pd = pd, .send_cq = init->send_cq,
                  .recv_cq = init->recv_cq, .srq = init->srq, .qp_num = ++numbers,
                  .qp_type = init->qp_type, .state = IBV_QPS_RESET},
        .attr.cap = init->cap,
        .sends = calloc(init->cap.max_send_wr, sizeof(struct request)),
        .own = new_receives(init->srq ? 0 : init->cap.max_recv_wr),
        .receives = init->srq ? &((struct shared_queue *)init->srq)->receives : &pair->own,
        .next = pairs,
    };
    pairs = pair;
    CONTEXT(pd)->newest_qp = numbers;
    count_users(&pair->verbs, 1);
    return &pair->verbs;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    LOCKED;
    struct pair *pair = (struct pair *)qp, **link = &pairs;
    retire_events(&CONTEXT(qp)->async, &pair->unacknowledged, "ibv_destroy_qp");
    while (*link != pair) link = &(*link)->next;
    *link = pair->next;
    forget_completions(qp->send_cq, pair);
    forget_completions(qp->recv_cq, pair);
    count_users(qp, -1);
    free(pair->sends);
    free(pair->own.ring);
    free(pair);
    advance_all();
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                 struct ibv_qp_init_attr *init) {
    LOCKED;
    (void)mask;
    *attr = ((struct pair *)qp)->attr;
    attr->qp_state = qp->state;
    *init = (struct ibv_qp_init_attr){.cap = attr->cap, .qp_type = qp->qp_type};
    return 0;
}
