"""A node's sysfs tree and device files."""
from __future__ import annotations

import ipaddress
import itertools
import os
import struct
from pathlib import Path

from efa_files import efa_files
from hardware import (AMAZON, AMD, BROADCOM, COMPLETION_REDIRECT, EFA, GEN5_X16, INTEL, ISOLATED, MELLANOX, NVIDIA,
                      REQUEST_REDIRECT, SOURCE_VALIDATION, Interface, Node, PcieLink, Port)

# The files that a ConnectX-7 has beside link_downed and lifespan. The stand-in counts nothing in them.
PORT_COUNTERS = """VL15_dropped excessive_buffer_overrun_errors link_error_recovery local_link_integrity_errors
    multicast_rcv_packets multicast_xmit_packets port_rcv_constraint_errors port_rcv_data port_rcv_errors port_rcv_packets
    port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_constraint_errors port_xmit_data
    port_xmit_discards port_xmit_packets port_xmit_wait symbol_error unicast_rcv_packets unicast_xmit_packets""".split()
MLX5_COUNTERS = """duplicate_request implied_nak_seq_err local_ack_timeout_err out_of_buffer out_of_sequence packet_seq_err
    req_cqe_error req_cqe_flush_error req_remote_access_errors req_remote_invalid_request resp_cqe_error
    resp_cqe_flush_error resp_local_length_error resp_remote_access_errors rnr_nak_retry_err roce_adp_retrans
    roce_adp_retrans_to roce_slow_restart roce_slow_restart_cnps roce_slow_restart_trans rx_atomic_requests
    rx_dct_connect rx_icrc_encapsulated rx_read_requests rx_write_requests""".split()


def write(folder: Path, files: dict[str, object]) -> None:
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def vital_product_data(**keywords: str) -> bytes:
    def resource(tag: int, data: bytes) -> bytes:
        return struct.pack("<BH", tag, len(data)) + data
    fields = b"".join(key.encode() + bytes([len(text)]) + text.encode() for key, text in keywords.items())
    return resource(0x82, b"NVIDIA ConnectX") + resource(0x90, fields) + b"\x78"


class Tree:
    """Writes one node's sysfs and device files, laid out as the kernel does."""

    def __init__(self, root: Path, node: Node) -> None:
        self.root, self.node = root, node
        self.buses = itertools.count(1)
        self.bus_below: dict[Path, int] = {}
        self.addresses: list[str] = []

    def build(self) -> None:
        ports = self.node.rails + self.node.others
        for index, port in enumerate(ports):
            self.rdma_device(index, port, self.adapter(index, port))
        for _ in range(self.node.lone_gpus):
            self.gpu(self.root_port(), 0x2941)
        own = f"{self.node.address}/24"
        if not any(port.interface and port.interface.address == own for port in ports):
            plain = self.function(self.root_port(), INTEL, 0x1521, 0x020000, driver="igb")
            self.net_device(Interface("eno1", own, 1000), plain)
        write(self.root, {"addresses": "\n".join(self.addresses), "sys/class/infiniband_verbs/abi_version": 6})
        if self.node.has_nvidia_peermem:
            write(self.root / "sys/module/nvidia_peermem", {"refcnt": 0, "version": "570.133.20"})
        if self.node.has_amd_gpus:
            write(self.root / "sys", {"module/amdgpu/refcnt": 0, "kernel/mm/memory_peers/amdkfd/version": "1.0"})
        (self.root / "sys/class/misc").mkdir()
        if self.node.kernel_has_rdma_cm:
            write(self.root / "sys/class/misc/rdma_cm", {"abi_version": 4, "dev": "10:121"})
        link(self.root / "tables", self.root.parent / "tables")
        if any(port.model == EFA for port in ports):
            link(self.root / "efa-nodes", self.root.parent / "efa-nodes")

    def function(self, parent: Path, vendor: int, device: int, kind: int, *, slot: int = 0, driver: str,
                 now: PcieLink | None = None, most: PcieLink = GEN5_X16, acs: int | None = None) -> Path:
        """A PCI function on the bus below `parent`."""
        folder = parent / f"0000:{self.bus_below[parent]:02x}:{slot:02x}.0"
        config = bytearray(4096)
        struct.pack_into("<HH4xI2xB", config, 0, vendor, device, kind << 8, kind == 0x060400)
        if acs is not None:
            struct.pack_into("<IHH", config, 0x100, 0x0001000D, 0x5F, acs)
        write(folder, {
            "vendor": f"{vendor:#06x}", "device": f"{device:#06x}", "class": f"{kind:#08x}", "numa_node": 0,
            "config": bytes(config), "irq": 0, "resource": b"",  # perftest's libpci exits without the last two
            "modalias": f"pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd00000000"
                        f"bc{kind >> 16:02X}sc{kind >> 8 & 255:02X}i00"})
        for which, (speed, lanes) in (("current", now or most), ("max", most)):
            write(folder, {f"{which}_link_speed": f"{speed}.0 GT/s PCIe", f"{which}_link_width": lanes})
        # All devices under one root port share one IOMMU group, which does no translation.
        top = next(it for it in folder.parents if it.name.startswith("pci0000:"))
        group = self.root / f"sys/kernel/iommu_groups/{self.bus_below[top]}"
        write(group, {"type": "identity"})
        link(folder / "iommu_group", group)
        link(folder / "driver", self.root / "sys/bus/pci/drivers" / driver)
        link(self.root / "sys/bus/pci/devices" / folder.name, folder)
        return folder

    def gpu(self, parent: Path, nvidia_model: int) -> None:
        if self.node.has_amd_gpus:
            # An idle GPU has a few megabytes in use. The total is GPU_BYTES of gpu/driver.h.
            write(self.function(parent, AMD, 0x740F, 0x038000, driver="amdgpu"),
                  {"mem_info_vram_total": 80 << 30, "mem_info_vram_used": 11 << 20, "gpu_busy_percent": 0})
        else:
            self.function(parent, NVIDIA, nvidia_model, 0x030200, driver="nvidia")

    def bridge(self, parent: Path, ids: tuple[int, int], *, slot: int = 0, now: PcieLink | None = None,
               most: PcieLink = GEN5_X16, acs: int | None = None) -> Path:
        folder = self.function(parent, *ids, 0x060400, slot=slot, driver="pcieport", now=now, most=most, acs=acs)
        self.bus_below[folder] = next(self.buses)
        return folder

    def root_port(self, ids: tuple[int, int] = (INTEL, 0x352A), now: PcieLink | None = None, acs: int = 0) -> Path:
        bus = next(self.buses)
        host_bridge = self.root / f"sys/devices/pci0000:{bus:02x}"
        self.bus_below[host_bridge] = bus
        return self.bridge(host_bridge, ids, now=now, acs=acs)

    def adapter(self, index: int, port: Port) -> Path:
        """The port's PCI function, with the bridges above it and the GPU beside it."""
        uuid = f"{self.node.number:016x}{index:016x}"
        vpd = vital_product_data(SN=f"MT{uuid[-18:]}", V3=uuid, VA=f"MLX:MN=MLNX:{port.vpd or 'CSKU=V2'}")
        if port.place == "slot":
            above = self.root_port(now=port.link)
        elif port.place == "switch":
            pex = (BROADCOM, 0xC030)
            switch = self.bridge(self.root_port(now=port.uplink), pex, now=port.uplink)
            self.gpu(self.bridge(switch, pex, acs=port.acs), 0x2330)
            above = self.bridge(switch, pex, slot=1, acs=port.acs)
        else:
            # The GPU shares a switch with the adapter's DMA function, which has the adapter's UUID.
            grace, inner = (NVIDIA, 0x22B1), (MELLANOX, 0x197C)
            switch = self.bridge(self.root_port(grace, acs=ISOLATED & ~SOURCE_VALIDATION), inner)
            to_dma = self.bridge(switch, inner, acs=ISOLATED & ~REQUEST_REDIRECT)
            write(self.function(to_dma, MELLANOX, 0x2100, 0x080100, driver="mlx5_ib"), {"vpd": vpd})
            to_gpu = self.bridge(switch, inner, slot=1, acs=ISOLATED & ~COMPLETION_REDIRECT)
            to_gpu = self.bridge(self.bridge(to_gpu, inner), inner, acs=ISOLATED)
            self.gpu(to_gpu, 0x2941)
            above = self.bridge(self.bridge(self.root_port(grace, acs=ISOLATED), inner), inner, acs=ISOLATED)
        if port.model == EFA:
            return self.function(above, AMAZON, EFA, 0x020000, driver="efa", most=port.link)
        kind = 0x020000 if port.ethernet else 0x020700
        folder = self.function(above, MELLANOX, port.model, kind, driver="mlx5_core", most=port.link)
        write(folder, {"vpd": vpd})
        return folder

    def rdma_device(self, index: int, port: Port, adapter: Path) -> None:
        guid = bytes([2, 0, 0, 0, 0, 0xFA, self.node.number, index + 1])
        link_local = ipaddress.IPv6Address(b"\xfe\x80" + bytes(6) + guid)
        folder = adapter / "infiniband" / port.name
        link(folder / "device", adapter)
        link(self.root / "sys/class/infiniband" / port.name, folder)
        write(self.root / f"sys/class/infiniband_verbs/uverbs{index}", {"abi_version": 1, "ibdev": port.name, "dev": "1:5"})
        (self.root / "dev/infiniband").mkdir(parents=True, exist_ok=True)
        (self.root / f"dev/infiniband/uverbs{index}").symlink_to("/dev/zero")
        if port.model == EFA:
            write(folder, efa_files(link_local, port.rate))
            link(self.root.parent / "efa-nodes" / link_local.compressed, self.root)
            return

        write(folder, {"node_type": "1: CA", "node_desc": f"node{self.node.number} {port.name}",
                       "node_guid": guid.hex(":", 2), "sys_image_guid": guid.hex(":", 2), "fw_ver": "20.39.1002",
                       "hca_type": f"MT{port.model}", "board_id": "FAKE"})
        has_lid = port.up and not port.ethernet
        files: dict[str, object] = {
            "state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": port.rate, "network": port.network,
            "link_layer": "Ethernet" if port.ethernet else "InfiniBand", "pkeys/0": "0xffff",
            "lid": hex(self.node.number << 8 | index + 1 if has_lid else 0), "sm_lid": hex(has_lid),
            "gids/0": link_local.exploded, "gid_attrs/types/0": "IB/RoCE v1",
            "counters/link_downed": port.link_downed, "hw_counters/lifespan": 10}
        files |= {f"counters/{name}": 0 for name in PORT_COUNTERS} | {f"hw_counters/{name}": 0 for name in MLX5_COUNTERS}
        if not port.up:
            # When the link is down, mlx5 reports a rate that is unrelated to the adapter's speed.
            files |= {"state": "1: DOWN", "phys_state": "3: Disabled" if port.ethernet else "2: Polling",
                      "rate": "40 Gb/sec (4X QDR)" if port.ethernet else "10 Gb/sec (4X SDR)"}
        if port.interface and port.ethernet:
            mapped = ipaddress.IPv6Address("::ffff:" + port.interface.address.split("/")[0])
            for row, (gid, version) in enumerate(itertools.product([link_local, mapped], ["IB/RoCE v1", "RoCE v2"])):
                files |= {f"gids/{row}": gid.packed.hex(":", 2), f"gid_attrs/types/{row}": version,
                          f"gid_attrs/ndevs/{row}": port.interface.name}
        write(folder / "ports/1", files)
        if port.interface:
            net = self.net_device(port.interface, adapter, port.up)
            if not port.ethernet:
                write(net, {"type": 32, "address": (b"\0\0\0\x48" + link_local.packed).hex(":"), "mtu": 4092,
                            "pkey": "0xffff", "mode": "datagram"})

    def net_device(self, interface: Interface, adapter: Path, up: bool = True) -> Path:
        mac = bytes([2, 0, 0, 0xFA, self.node.number, len(self.addresses)]).hex(":")

        def make(parent: Path, name: str, megabits: int) -> Path:
            folder = parent / "net" / name
            write(folder, {"type": 1, "address": mac, "mtu": 9000, "speed": megabits if up else -1,
                           "carrier": int(up), "operstate": "up" if up else "down"})
            link(self.root / "sys/class/net" / name, folder)
            if parent == adapter:
                link(folder / "device", adapter)
            return folder

        self.addresses.append(f"{interface.name} {interface.address.replace('/', ' ')}")
        folder = make(self.root / "sys/devices/virtual" if interface.members else adapter,
                      interface.name, interface.megabits)
        for member in interface.members:
            link(folder / f"lower_{member}", make(adapter, member, interface.megabits // len(interface.members)))
        return folder
