/* Calls functions that only a recent rdma-core has: directly, and as NCCL does, through dlvsym.
 * With -DLIBRARY it is that libibverbs and libmlx5, and prints what it was given. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

struct region_attributes { size_t length; int access; uint64_t comp_mask, iova; void *address; };

void *ibv_reg_mr_ex(void *domain, struct region_attributes *attributes);
void *mlx5dv_reg_dmabuf_mr(void *domain, uint64_t offset, size_t length, uint64_t iova, int fd, int access, int mlx5_access);

#ifdef LIBRARY
void *ibv_reg_mr_ex(void *domain, struct region_attributes *attributes) {
    printf("%zu\n", attributes->length);
    return attributes;
}

void *mlx5dv_reg_dmabuf_mr(void *domain, uint64_t offset, size_t length, uint64_t iova, int fd, int access, int mlx5_access) {
    printf("%zu %d %d %d\n", length, fd, access, mlx5_access);
    return stdout;
}
#else
int main(void) {
    ibv_reg_mr_ex(NULL, &(struct region_attributes){.length = 1000});
    mlx5dv_reg_dmabuf_mr(NULL, 0, 200, 0, 5, 6, 7);
    __typeof__(mlx5dv_reg_dmabuf_mr) *found = dlvsym(dlopen("libmlx5.so.1", RTLD_NOW), "mlx5dv_reg_dmabuf_mr", "MLX5_1.25");
    return !found(NULL, 0, 30, 0, 7, 8, 9);
}
#endif
