"""Many runs: variants and seeds, on local processes or a cluster."""
