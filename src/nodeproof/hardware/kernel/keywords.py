"""The words that make a line of the kernel log worth reading, by subject. None has a special meaning to awk."""

GPU = ("NVRM", "Xid", "nvidia")
NETWORK = (
    *("mlx", "infiniband", "ipoib", "efa ", "efa:", "ena ", " carrier", "NETDEV WATCHDOG"),
    *("bnxt", "irdma", "hfi1", "cxi_", "ionic ", "gvnic ", "mana "),
)
NEURON = ("euron", "NEURON")
ACCELERATORS = ("amdgpu", "habanalabs", "i915 0", "xe 0000", "ncorrectable")
CRASHES = (
    *("Kernel panic", "LOCKUP", "detected stall", "blocked for more", "BUG:", "BUG at", "Oops", "protection fault"),
    *("reboot is needed", "WARNING: CPU", "</TASK>", "end trace", "nvidia", "amdgpu", "habanalabs", "euron", "mlx"),
    "lockup",
)
MACHINE = ("mce:", "MCE", "Hardware Error", "EDAC", "Memory failure", "Kernel panic", "cpu clock", " reason ")
PCIE = ("AER", "PCIe Bus Error", "DPC:", "aer_")
BUS = ("AMD-Vi", "DMAR", "smmu", "pciehp", "; giving up", "inaccessible")
STORAGE = ("nvme", "error, dev", "I/O error", "Disk failure", "-fs ", "XFS", "BTRFS")

SUBJECTS = (GPU, NETWORK, NEURON, ACCELERATORS, CRASHES, MACHINE, PCIE, BUS, STORAGE)
KEYWORDS = tuple(dict.fromkeys(("Linux version", *(word for subject in SUBJECTS for word in subject))))

Subject = tuple[str, ...]
