"""The operations that know a scale: between floats and residues."""
