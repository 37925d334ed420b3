// DMA. A part of connectx.c.

struct span { pid_t pid; uint64_t address, bytes; };
struct spans { int count; uint64_t bytes; struct span at[SEGMENTS]; };

// Copies between this process and process `pid`. Returns false if that process has ended.
static bool dma(bool store, pid_t pid, uint64_t address, void *here, size_t bytes) {
  if (pid == self) {
    store ? memmove((void *)address, here, bytes) : memmove(here, (void *)address, bytes);
    return true;
  }
  struct iovec local = {here, bytes}, remote = {(void *)address, bytes};
  return (store ? process_vm_writev : process_vm_readv)(pid, &local, 1, &remote, 1, 0) == (ssize_t)bytes;
}

// Stores the last byte last, because programs poll the last byte of a message or a CQE.
static bool store_in_order(pid_t pid, uint64_t address, void *here, size_t bytes) {
  if (!bytes) return true;
  if (!dma(true, pid, address, here, bytes - 1)) return false;
  __atomic_thread_fence(__ATOMIC_RELEASE);
  return dma(true, pid, address + bytes - 1, (char *)here + bytes - 1, 1);
}

static void append(struct spans *list, pid_t pid, uint64_t address, uint64_t bytes) {
  list->at[list->count++] = (struct span){pid, address, bytes};
  list->bytes += bytes;
}

// Appends a range, if the key allows this queue pair that access to it.
static bool translate(struct spans *list, const struct object *qp, uint32_t key, uint64_t iova,
                      uint64_t bytes, uint32_t access) {
  if (!bytes) return true;
  const struct object *it = find(key >> 8, MR);
  if (!it || it->mr.key != key || it->pd != qp->pd || (access & ~it->mr.access)) return false;
  if (iova < it->mr.iova || bytes > it->mr.length || iova - it->mr.iova > it->mr.length - bytes) return false;
  append(list, it->pid, it->mr.start + (iova - it->mr.iova), bytes);
  return true;
}

// Copies all of `from` to `to`, starting `skip` bytes in. Each caller has one side in this process.
static bool copy(const struct spans *to, uint64_t skip, const struct spans *from) {
  const struct span *target = to->at;
  for (const struct span *source = from->at; source < from->at + from->count; source++)
    for (uint64_t done = 0, bytes; done < source->bytes; done += bytes, skip += bytes) {
      while (skip >= target->bytes) skip -= target++->bytes;
      bytes = MIN(source->bytes - done, target->bytes - skip);
      uint64_t in = source->address + done, out = target->address + skip;
      if (!(source->pid == self ? store_in_order(target->pid, out, (void *)in, bytes)
                                : dma(false, source->pid, in, (void *)out, bytes)))
        return false;
    }
  return true;
}

static uint32_t record(pid_t pid, uint64_t doorbell, int word) {
  __be32 value = 0;
  if (pid == self) value = __atomic_load_n((__be32 *)doorbell + word, __ATOMIC_ACQUIRE);
  else dma(false, pid, doorbell + 4 * word, &value, 4);
  return be32toh(value);
}
