"""Files and buckets, hosts, starting JAX, and progress bars."""
