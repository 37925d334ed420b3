/* Asks for verbs functions in each way that a program can, prints what it finds, and calls
 * ibv_get_device_list each time that it finds that. It is built as a program and as a plug-in, and
 * with -DLINKED it needs the library. With -DOLD_LIBRARY it is a libibverbs that has only that
 * function, and with -DHOST a program that opens the plug-in. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#if defined OLD_LIBRARY
void *ibv_get_device_list(int *count) {
    puts("the old library was called");
    return NULL;
}

#elif defined HOST
int main(int count, char **words) {
    void *plug_in = dlopen(words[1], RTLD_NOW);
    if (!plug_in) return puts(dlerror()), 1;
    return ((int (*)(void))dlsym(plug_in, "main"))();
}

#else
void *ibv_get_device_list(int *);
#ifndef LINKED
#pragma weak ibv_get_device_list
#endif
__attribute__((weak)) void ibv_reg_dmabuf_mr(void), rdma_connect(void), ibv_reg_mr_ex(void), mlx5dv_reg_dmabuf_mr(void);

static void show(const char *how, const char *name, void *found, int is_called) {
    printf("%s %s: %d, error: %d\n", how, name, found != NULL, dlerror() != NULL);
    if (found && is_called) {
        puts("calling");
        ((void *(*)(int *))found)(NULL);
    }
}

int main(void) {
    const char *names[][2] = {{"ibv_get_device_list", "IBVERBS_1.1"},
                              {"ibv_reg_dmabuf_mr", "IBVERBS_1.12"},
                              {"rdma_connect", "RDMACM_1.0"},
                              {"ibv_reg_mr_ex", "IBVERBS_1.15"},
                              {"mlx5dv_reg_dmabuf_mr", "MLX5_1.25"}};
    void *weak[] = {ibv_get_device_list, ibv_reg_dmabuf_mr, rdma_connect, ibv_reg_mr_ex, mlx5dv_reg_dmabuf_mr};
    for (int at = 0; at < 5; at++) {
        const char *name = names[at][0], *version = names[at][1];
        show("linked", name, weak[at], at == 0);
        show("default", name, dlsym(RTLD_DEFAULT, name), at == 0);
        show("default by version", name, dlvsym(RTLD_DEFAULT, name, version), at == 0);
        show("program", name, dlsym(dlopen(NULL, RTLD_NOW), name), at == 0);
        show("program by version", name, dlvsym(dlopen(NULL, RTLD_NOW), name, version), at == 0);
        show("next", name, dlsym(RTLD_NEXT, name), 0);
        show("next by version", name, dlvsym(RTLD_NEXT, name, version), 0);
    }
    printf("loaded: %d\n", dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL);
    return 0;
}
#endif
