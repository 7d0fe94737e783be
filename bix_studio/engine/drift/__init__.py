"""Detects schema drift and unusual volume, from statistics that a run collects as it reads."""
