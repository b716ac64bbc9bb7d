"""The rows that decide the targets for speed, with only the contenders that those targets name."""
