// Protection domains, and the regions in them.
#include "strict.h"

static struct region {
    struct ibv_mr verbs;
    int rights;
    struct region *next;
} *regions;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    LOCKED;
    struct ibv_pd *pd = &NEW(struct domain)->verbs;
    pd->context = context;
    CONTEXT(pd)->users++;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    LOCKED;
    REQUIRE("destroy-order", !((struct domain *)pd)->users, "the domain is in use");
    CONTEXT(pd)->users--;
    free(pd);
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t bytes, int rights) {
    LOCKED;
    int writing = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    REQUIRE("memory-access", !(rights & writing) || rights & IBV_ACCESS_LOCAL_WRITE,
            "a region that a peer may write must be writable here too");
    static uint32_t keys;
    struct region *region = NEW(struct region);
    // The lkey and rkey differ, so that using one in place of the other fails.
    keys += 2;
    *region = (struct region){{pd->context, pd, start, bytes, 0, keys, keys + 1}, rights, regions};
    DOMAIN(&region->verbs)->users++;
    regions = region;
    return &region->verbs;
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    LOCKED;
    struct region **link = &regions;
    while (&(*link)->verbs != mr) link = &(*link)->next;
    *link = (*link)->next;
    DOMAIN(mr)->users--;
    free(mr);
    return 0;
}

static struct region *find_region(uint32_t key) {
    struct region *region = regions;
    while (region && region->verbs.lkey != key && region->verbs.rkey != key) region = region->next;
    return region;
}

void *reach(struct ibv_pd *pd, uint32_t key, uint64_t address, size_t bytes, int rights) {
    if (!bytes) return NULL;
    struct region *region = find_region(key);
    bool is_remote = rights && !(rights & IBV_ACCESS_LOCAL_WRITE);
    REQUIRE("memory-access",
            region && region->verbs.pd == pd &&
                key == (is_remote ? region->verbs.rkey : region->verbs.lkey),
            "key %u is not one of the domain's", key);
    uint64_t offset = address - (uintptr_t)region->verbs.addr;
    REQUIRE("memory-access", offset < region->verbs.length && bytes <= region->verbs.length - offset,
            "%zu bytes lie outside their region", bytes);
    REQUIRE("memory-access", (region->rights & rights) == rights, "a region lacks rights %#x", rights);
    return (void *)(uintptr_t)address;
}
