"""The record of a finding, and every rule, declared once."""
