#!/bin/bash
# namespaces.sh N SCRIPT: runs SCRIPT beside N servers, n1 to nN, each in a network namespace on one
# bridge. ${server[K]} is node K's process, and nK here is its port of the bridge.
# It must be the first process of new network, mount and process namespaces, which end with it.
set -euo pipefail

mount -t tmpfs none /run
echo '127.0.0.1 localhost' >/run/hosts
mount --bind /run/hosts /etc/hosts
ip link set lo up
ip link add fabric type bridge
ip address add 192.0.2.254/24 dev fabric
ip link set fabric up

server=()
for node in $(seq "$1"); do
  echo "192.0.2.$node n$node" >>/run/hosts
  ip netns add "n$node"
  ip link add "n$node" type veth peer eth0 netns "n$node"
  ip link set "n$node" master fabric up
  ip -n "n$node" address add "192.0.2.$node/24" dev eth0
  ip -n "n$node" link set eth0 up
  # Use fixed addresses, because all namespaces share one neighbour table, which holds only 1,024
  # learned entries.
  ip -n "n$node" link set eth0 address "$(printf '02:00:00:00:00:%02x' "$node")"
  for other in $(seq "$1"); do
    printf 'neighbour add 192.0.2.%d lladdr 02:00:00:00:00:%02x dev eth0\n' "$other" "$other"
  done | ip -n "n$node" -batch -
  ip netns exec "n$node" unshare --uts sh -c "hostname n$node; exec rdmalens serve" >"/run/n$node" 2>&1 &
  server[node]=$!
done
for node in "${!server[@]}"; do
  until grep -q 'rdmalens check' "/run/n$node"; do sleep 0.05; done
done

eval "$2"
