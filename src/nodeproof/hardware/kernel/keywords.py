"""The words that make a line of the kernel log worth reading, by subject. None has a special meaning to awk."""

GPU = ("NVRM", "Xid")
NETWORK = ("mlx5", "mlx4", "infiniband", "ipoib", "efa ", "efa:", "ena ", " carrier")
NEURON = ("euron", "NEURON")
STALLS = ("Kernel panic", "LOCKUP", "lockup", "detected stall")
MACHINE = ("mce:", "MCE", "Hardware Error", "EDAC", "Memory failure", "Kernel panic")
PCIE = ("AER", "PCIe Bus Error", "DPC:", "aer_")
STORAGE = ("nvme", "error, dev", "I/O error", "Disk failure", "-fs ", "XFS", "BTRFS")

SUBJECTS = (GPU, NETWORK, NEURON, STALLS, MACHINE, PCIE, STORAGE)
KEYWORDS = tuple(dict.fromkeys(("Linux version", *(word for subject in SUBJECTS for word in subject))))

Subject = tuple[str, ...]
