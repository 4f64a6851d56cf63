"""Files on a disk, in a bucket or on the hub: paths, locks and safe reading."""
