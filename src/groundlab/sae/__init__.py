"""Find, load, encode with and train sparse autoencoders."""
