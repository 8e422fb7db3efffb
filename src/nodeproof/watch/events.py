"""An event, in the shape of those of HyperPod's health-monitoring agent."""

import msgspec

from nodeproof.model.text import SIGNATURE, defused, one_line, timestamp
from nodeproof.model.verdict import Verdict
from nodeproof.watch.faults import UNREADABLE, Change

SCHEMA = 1

# By how a check's name starts. The first that fits counts, and any other check is the site's own.
_CLASSES = (
    (("ib_ports", "ib_card_count", "ib_link_state"), "IB", "IbLinkStateWatch"),
    (("ib_",), "IB", "IbErrorWatch"),
    (("efa_",), "EFA", "EfaWatch"),
    (("ena_",), "NIC", "EnaWatch"),
    (("xid",), "GPU", "GpuXidWatch"),
    (("sxid",), "NVSwitch", "NvSwitchSxidWatch"),
    (("nvswitch_", "fabric_"), "NVSwitch", "NvSwitchWatch"),
    (("nvlink_",), "GPU", "GpuNvlinkWatch"),
    (("gpu_ecc", "row_remapping", "retired_pages", "sram_threshold"), "GPU", "GpuMemWatch"),
    (("dcgm_",), "GPU", "GpuPolicyWatch"),
    (("gpu_", "recovery_action", "mig"), "GPU", "GpuWatch"),
    (("neuron_",), "Neuron", "NeuronWatch"),
    (("kernel_log", "machine_checks", "pcie_errors", "storage_errors"), "Host", "PlatformErrorWatch"),
    (("cpu_count", "memory_size", "disks", "host_size", "clock", "versions"), "Host", "HostWatch"),
    (("kernel_version", "driver_version", "firmware_version", "nccl_version"), "Host", "VersionWatch"),
    ((UNREADABLE, "tested"), "Node", "NodeReadWatch"),
)


def line(change: Change, node: str, instance_id: str, node_verdict: Verdict, event_id: str, now: float) -> bytes:
    finding, cleared = change.finding, change.state == "cleared"
    classes = (found for starts, *found in _CLASSES if finding.check.startswith(starts))
    component_class, check_name = next(classes, ("Site", "SiteWatch"))
    if finding.check == "ib_counter_rise" and finding.threshold in ("ib.flaps", "port state"):
        check_name = "IbLinkStateWatch"
    severity = "info" if cleared else "warn"
    message = f"no longer seen: {finding.text}" if cleared else " | ".join([finding.text, *change.evidence[-4:]])
    event = {
        **SIGNATURE,
        "schema": SCHEMA,
        "id": event_id,
        "level": "info",
        "ts": timestamp(now),
        "msg": f"{node}: {finding.check} {change.state}",
        "details": {
            "severity": severity,
            "timestamp": timestamp(now),
            "reason": _reason(change),
            "message": defused(one_line(message, 2000)),
        },
        "HealthMonitoringAgentDetectionEvent": "HealthEvent",
        "node": node,
        "instanceId": instance_id,
        "state": change.state,
        "verdict": Verdict.HEALTHY if cleared else finding.verdict,
        "nodeVerdict": node_verdict,
        "componentClass": component_class,
        "checkName": check_name,
        "check": finding.check,
        "component": finding.component,
    }
    return msgspec.json.encode(event)


def _reason(change: Change) -> str:
    finding = change.finding
    if change.key == UNREADABLE:
        return "NodeReadable" if change.state == "cleared" else "NodeUnreadable"
    name = finding.check.title().replace("_", "")
    if change.state == "cleared":
        return f"{name}Cleared"
    return name + (
        "HardwareFailure" if finding.verdict.condemns else "Warning" if finding.verdict.accepted else "Untested"
    )
