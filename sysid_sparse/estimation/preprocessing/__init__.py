"""Conversion of records to standardised, contiguous segments."""
