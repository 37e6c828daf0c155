"""Estimates from a release, with intervals that include the privacy noise."""
