"""Launching the filter of wide vectors."""
