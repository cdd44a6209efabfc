"""Runs one trial of a cell, and reports what it measured.

steps.py has the interface of a kind of trial, and driver.py takes any kind through the steps. A new kind gets a folder
beside workloads/ and programs/, and an entry in kinds.py.
"""
