"""What is finished in each partition, and how a commit and its metadata say so. No I/O."""
