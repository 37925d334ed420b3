// Preloaded ahead of ibsim's library, this counts the management datagrams that a program sends.
// At exit it writes three numbers to the file "datagrams": how many were sent, how many of them
// were not a Get, and the most that were in flight at once.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

// ibsim's library gives its umad devices these descriptors.
enum { FIRST_UMAD = 1024, DATAGRAM_BYTES = 256, METHOD_AT = 3, GET = 1 };

static long sent, not_gets, in_flight, most_in_flight;

ssize_t write(int fd, const void *bytes, size_t count) {
  if (fd >= FIRST_UMAD && count > DATAGRAM_BYTES) {
    sent++;
    not_gets += ((const unsigned char *)bytes)[count - DATAGRAM_BYTES + METHOD_AT] != GET;
    if (++in_flight > most_in_flight) most_in_flight = in_flight;
  }
  return ((__typeof__(write) *)dlsym(RTLD_NEXT, "write"))(fd, bytes, count);
}

ssize_t read(int fd, void *bytes, size_t count) {
  ssize_t got = ((__typeof__(read) *)dlsym(RTLD_NEXT, "read"))(fd, bytes, count);
  if (fd >= FIRST_UMAD && got > 0) in_flight--;
  return got;
}

__attribute__((destructor)) static void report(void) {
  FILE *file = fopen("datagrams", "w");
  if (!file) return;
  fprintf(file, "%ld %ld %ld\n", sent, not_gets, most_in_flight);
  fclose(file);
}
