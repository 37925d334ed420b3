/* Makes a completion queue and a queue pair with libmlx5's own calls. */
#include <infiniband/mlx5dv.h>
#include <stdio.h>

int main(void) {
    struct ibv_context *device = mlx5dv_open_device(*ibv_get_device_list(NULL), &(struct mlx5dv_context_attr){0});
    if (!device) return perror("mlx5dv_open_device"), 1;
    struct ibv_cq_ex *extended = mlx5dv_create_cq(device, &(struct ibv_cq_init_attr_ex){.cqe = 16}, NULL);
    if (!extended) return perror("mlx5dv_create_cq"), 1;
    struct ibv_cq *queue = ibv_cq_ex_to_cq(extended);
    struct ibv_qp_init_attr_ex shape = {
        .send_cq = queue, .recv_cq = queue, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC,
        .pd = ibv_alloc_pd(device), .comp_mask = IBV_QP_INIT_ATTR_PD};
    if (!mlx5dv_create_qp(device, &shape, NULL)) return perror("mlx5dv_create_qp"), 1;
    return !ibv_start_poll(extended, &(struct ibv_poll_cq_attr){0});
}
