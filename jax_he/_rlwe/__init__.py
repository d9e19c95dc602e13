"""Ring-LWE parameters, keys and encryptions of zero, shared by any scheme built on them."""
