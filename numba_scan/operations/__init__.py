"""Scans, sorts and reductions of arrays of any layout, put in the forms that a `Planner` takes."""
