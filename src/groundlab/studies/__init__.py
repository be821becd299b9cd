"""Studies of human norms, probes and RSA: read the inputs, run the analysis, and publish a run folder."""
