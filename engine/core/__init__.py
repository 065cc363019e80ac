"""What every layer uses: arrays, errors, threads, kernels, resampling and standard errors."""
