"""What each CUresult of cuda.h means for a node. A code that is not here is `inconclusive`."""

HARDWARE = {
    214: ("gpu.ecc.uncorrectable", "an uncorrectable ECC error"),
    220: ("nvlink.uncorrectable", "an uncorrectable NVLink error"),
}
"""The driver itself has found the hardware at fault."""

KERNEL_FAULTS = frozenset({226, 700, 714, 715, 716, 717, 718, 719, 999})
"""A kernel died. That is the hardware's doing only if the same kernel ran on the node's other GPUs."""

STUB_LIBRARY = 34

_NEWER = "the driver is too old for the test's device code: install release 520 or later"
_MPS = "the MPS server failed: stop nvidia-cuda-mps-control for the test, or restart it"
SET_UP = {
    2: ("no-memory", "it has too little free memory: end what holds it, as `nvidia-smi` lists"),
    3: ("driver", "the driver did not start: see the kernel log, and reload the driver"),
    36: ("old-driver", _NEWER),
    46: ("compute-mode", "its compute mode is prohibited, or exclusive and in use: `nvidia-smi -c DEFAULT`"),
    100: ("no-device", "CUDA finds no GPU: load the driver, and let this user open /dev/nvidia*"),
    101: ("no-device", "CUDA does not find this GPU: let this user open /dev/nvidia*"),
    102: ("licence", "the virtual GPU has no licence: check `nvidia-smi -q` and nvidia-gridd"),
    209: ("old-gpu", "the test's device code needs a Volta GPU or later: test it with DCGM, and waive this check"),
    216: ("compute-mode", "another process has it to itself: end that process, or `nvidia-smi -c DEFAULT`"),
    218: ("old-driver", "the driver cannot compile the test's device code: it needs release 520 and Volta, or later"),
    221: ("no-compiler", "libnvidia-ptxjitcompiler.so.1 is missing: install all of the driver's compute libraries"),
    222: ("old-driver", _NEWER),
    223: ("no-compiler", "the driver may not compile device code: unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT"),
    304: ("system", "a system call failed: check that nvidia_uvm is loaded, and the limits and sandbox of this user"),
    702: ("watchdog", "a display's watchdog ended the kernel: stop the display server on this GPU"),
    800: ("permission", "this user may not use the GPU: check the permissions of /dev/nvidia*"),
    802: ("fabric-manager", "Fabric Manager is stopped or still starting: `systemctl start nvidia-fabricmanager`"),
    803: ("driver-mismatch", "libcuda and the kernel module are of different releases: reinstall the driver"),
    804: ("driver-mismatch", "a cuda-compat library does not suit this GPU: take it off the library path"),
    **dict.fromkeys(range(805, 811), ("mps", _MPS)),
}
"""The end of the finding's code, and the cause with its fix."""

UNKNOWN = "see the kernel log, check that nvidia_uvm is loaded, and test it again"
