"""The benchmarks. Run one from the top of the checkout, as `python -m bench.cpu.inference`."""
