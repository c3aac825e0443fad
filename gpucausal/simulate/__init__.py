"""Generators of data with known truth."""

from gpucausal.simulate.cohort import Cohort, cohort
from gpucausal.simulate.expression import knockouts, screen
from gpucausal.simulate.simulation import Simulation

__all__ = ["Cohort", "Simulation", "cohort", "knockouts", "screen"]
