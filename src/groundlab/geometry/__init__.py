"""Probes, representational similarity, and sets of stimuli: from vectors and ratings to tables."""
