"""The operations on arrays that know the plain modulus t."""
