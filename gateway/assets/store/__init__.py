"""What is on the disk: manifests, versions, bundles, and atomic changes to them."""
