"""Interventions on features, their controls, and their effects on generated properties."""
