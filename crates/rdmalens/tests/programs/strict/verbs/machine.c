// Preloaded, it gives the adapters their sysfs entries and interfaces. The addresses are loopback
// ones, so sockets work on them too.
#include "strict.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define MOVED(path) moved(path, (char[PATH_MAX]){0})

// The empty folder that takes the place of /sys/class.
static const char *class;

static const char *moved(const char *path, char *room) {
    static const char prefix[] = "/sys/class/";
    if (!class || strncmp(path, prefix, strlen(prefix))) return path;
    snprintf(room, PATH_MAX, "%s/%s", class, path + strlen(prefix));
    return room;
}

// Returns the path for a new file, and creates the folders above it.
static const char *new_path(const char *kind, const char *name, const char *file) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s/%s", class, kind, name, file);
    for (char *slash = path + strlen(class); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    return path;
}

static void describe(const struct adapter *adapter) {
#define PUT(path, ...) do { FILE *file = fopen(path, "w"); fprintf(file, __VA_ARGS__); fclose(file); } while (0)
#define DEVICE(file) new_path("infiniband", adapter->verbs.name, file)
#define INTERFACE(file) new_path("net", adapter->interface, file)
    union ibv_gid gid = gid_of(adapter);
    if (symlink(settings.efa ? "efa" : "strict", DEVICE("device/driver"))) abort();
    PUT(DEVICE("ports/1/state"), "4: ACTIVE");
    PUT(DEVICE("ports/1/rate"), "100 Gb/sec (4X EDR)");
    PUT(DEVICE("ports/1/gids/0"), "%s", inet_ntop(AF_INET6, &gid, (char[64]){0}, 64));
    PUT(INTERFACE("mtu"), "%d", PACKET_BYTES - 4);
    if (settings.iwarp) {
        PUT(INTERFACE("address"), "02:00:00:00:00:%02x", gid.raw[5]);
    } else if (!settings.efa) {
        PUT(DEVICE("ports/1/pkeys/0"), "%#x", adapter->pkeys[0]);
        PUT(DEVICE("ports/1/pkeys/1"), "%#x", adapter->pkeys[1]);
        PUT(INTERFACE("address"), "00:00:00:48:fe:80:00:00:00:00:00:00:02:00:00:00:00:00:00:%02x",
            gid.raw[15]);
        PUT(INTERFACE("pkey"), "%#x", DEFAULT_PKEY);
        PUT(INTERFACE("mode"), "datagram");
    }
}

__attribute__((constructor(102))) static void describe_all(void) {
    class = getenv("STRICT_SYSFS");
    for (int i = 0; class && i < ADAPTERS; i++) describe(&adapters[i]);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, int) : 0;
    va_end(rest);
    return REAL(open64)(MOVED(path), flags, mode);
}

DIR *opendir(const char *path) { return REAL(opendir)(MOVED(path)); }

ssize_t readlink(const char *path, char *out, size_t room) {
    return REAL(readlink)(MOVED(path), out, room);
}

int getifaddrs(struct ifaddrs **list) {
    struct {
        struct ifaddrs entry;
        struct sockaddr_in address, mask;
    } *all = calloc(ADAPTERS + 1, sizeof *all);
    for (int i = 0; i <= ADAPTERS; i++) {
        all[i].address.sin_family = all[i].mask.sin_family = AF_INET;
        all[i].address.sin_addr.s_addr = inet_addr(i ? adapters[i - 1].ip : "127.0.0.1");
        all[i].mask.sin_addr.s_addr = inet_addr("255.255.255.0");
        all[i].entry = (struct ifaddrs){
            .ifa_next = i < ADAPTERS ? &all[i + 1].entry : NULL,
            .ifa_name = (char *)(i ? adapters[i - 1].interface : "lo"),
            .ifa_flags = IFF_UP | IFF_RUNNING,
            .ifa_addr = (struct sockaddr *)&all[i].address,
            .ifa_netmask = (struct sockaddr *)&all[i].mask,
        };
    }
    *list = &all->entry;
    return 0;
}

void freeifaddrs(struct ifaddrs *list) { free(list); }
