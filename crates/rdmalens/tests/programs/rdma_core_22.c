/* Preloaded, it hides from dlsym the two functions that librdmacm gained in rdma-core 23. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

void *dlsym(void *handle, const char *name)
{
	void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
	int is_hidden = !strcmp(name, "rdma_establish") || !strcmp(name, "rdma_init_qp_attr");

	/* Look up a name that does not exist, so that dlerror has a real error for the caller. */
	return real(handle, is_hidden ? "absent_from_rdma_core_22" : name);
}
