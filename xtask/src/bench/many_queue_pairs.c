// many_queue_pairs COUNT: makes that many of the smallest queue pairs, says "ready", and waits.
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  struct ibv_context *context = count == 2 && devices && *devices ? ibv_open_device(*devices) : NULL;
  struct ibv_pd *domain = context ? ibv_alloc_pd(context) : NULL;
  struct ibv_cq *queue = domain ? ibv_create_cq(context, 1, NULL, NULL, 0) : NULL;
  struct ibv_srq *receives = queue ? ibv_create_srq(domain, &(struct ibv_srq_init_attr){.attr = {1, 1}}) : NULL;
  if (!receives) return perror("opening the device"), 1;
  for (int made = 0; made < atoi(words[1]); made++) {
    struct ibv_qp_init_attr wanted = {
        .send_cq = queue, .recv_cq = queue, .srq = receives, .cap = {.max_send_wr = 1}, .qp_type = IBV_QPT_RC};
    if (!ibv_create_qp(domain, &wanted)) return fprintf(stderr, "after %d: ", made), perror("ibv_create_qp"), 1;
  }
  puts("ready");
  fflush(stdout);
  pause();
}
