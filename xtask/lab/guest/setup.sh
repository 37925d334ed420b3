# shellcheck shell=bash
# What `boot` sets up and `reset` restores.

# Mounts a writable /etc of three layers: the guest's changes, then the lab's files, then the
# host's.
mount_etc() {
  mkdir -p /run/etc/changes /run/etc/work
  /run/image/bin/busybox mount -t overlay overlay /etc \
    -o lowerdir=/run/lab/etc:/run/host/etc,upperdir=/run/etc/changes,workdir=/run/etc/work
}

# The addresses are added before rxe0, so that its GIDs are always in the order link-local, IPv4,
# IPv6.
set_up_network() {
  ip -batch - <<COMMANDS
link set lo up
link set eth0 mtu 9000 up
link set eth1 mtu 1500 up
address add 192.0.2.$NODE/24 dev eth0
address add 2001:db8::$NODE/64 dev eth0 nodad
address add 198.51.100.$NODE/24 dev eth1
COMMANDS
  rdma link add rxe0 type rxe netdev eth0
  chmod a+rw /dev/infiniband/{uverbs*,rdma_cm}
}

# Prints text that changes whenever the network must be set up again. It includes link_downed,
# because a link that went down and came back leaves QP1 in error, and rdma_cm then stalls until
# rxe0 is made again.
network_state() {
  ip -oneline -batch - <<COMMANDS
link show
address show
route show
neighbour show nud permanent
netns list
COMMANDS
  tc qdisc show
  echo /sys/class/infiniband/*
  cat /sys/class/infiniband/*/ports/1/hw_counters/link_downed
  stat -c '%n %a' /dev/infiniband/*
} 2>&1
