"""What the benchmarks of single passes share."""
