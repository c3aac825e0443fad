"""Plots, the HTML page and exports."""
