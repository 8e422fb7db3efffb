"""The BMC, through ipmitool."""
