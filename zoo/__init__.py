"""The models that the benchmarks and the tests share, each made or fetched on first use."""
