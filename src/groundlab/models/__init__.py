"""Load a language model, record its residuals, and generate from it under interventions."""
